// Puts the stand-ins in place.
import { BROKEN } from "../protocol.js";
import { tag } from "./environment.js";
import { patchEventSource } from "./event-source.js";
import { patchFetch } from "./fetch.js";
import { endAll, leave } from "./holder.js";
import { patchStop } from "./stop.js";
import { listen, stopListening } from "./switches.js";
import { patchXhr } from "./xhr.js";

/** @param {() => Tabwire.Api} createApi It is called first, and not at all if the page has the script already. */
export function install(createApi) {
  // The proxy added this tag, and a framework that hydrates the whole document would not expect it.
  tag?.remove();
  // An element with the id "tabwire" is not an own property.
  if (Object.hasOwn(window, "tabwire")) return;
  window.tabwire = createApi();
  patchFetch();
  patchEventSource();
  patchXhr();
  patchStop();

  let hasLeft = false;
  function onHide() {
    if (hasLeft) return;
    leave();
    stopListening();
    hasLeft = true;
  }
  // Twice: when a tab's process is to end with it, Firefox stops whichever script runs first.
  window.addEventListener("pagehide", onHide);
  window.addEventListener("pagehide", () => onHide());
  // A page learns that its streams have ended only if it comes back from the back/forward cache.
  window.addEventListener("pageshow", ({ persisted }) => {
    if (persisted) endAll(BROKEN);
    hasLeft = false;
    listen();
  });
}
