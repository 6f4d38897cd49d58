import { http, HttpResponse } from "msw";
import { setupWorker } from "msw/browser";

const mocked = http.get(
  "/mocked",
  () => new HttpResponse("data: from the mock\n\n", { headers: { "content-type": "text/event-stream" } }),
);

window.mocking = setupWorker(mocked)
  .start({ quiet: true, onUnhandledRequest: "bypass" })
  .then(() => true);
