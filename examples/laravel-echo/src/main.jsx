// An ordinary Echo app. Nothing in this folder imports Tabwire.
import { configureEcho } from "@laravel/echo-react";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { Chat } from "./chat.jsx";

const name = new URLSearchParams(location.search).get("name") ?? "guest";

configureEcho({
  broadcaster: "reverb",
  key: "example-key",
  wsHost: "127.0.0.1",
  wsPort: 6001,
  wssPort: 6001,
  forceTLS: false,
  auth: { headers: { "X-Name": name } },
});

createRoot(document.querySelector("#root")).render(
  <StrictMode>
    <Chat name={name} />
  </StrictMode>,
);
