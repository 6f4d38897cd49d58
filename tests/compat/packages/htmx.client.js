import htmx from "htmx.org";
import "htmx-ext-sse";

export function start() {
  document.body.innerHTML = `<div hx-ext="sse" sse-connect="/chat" sse-close="done">
    <ul sse-swap="line" hx-swap="beforeend"></ul>
  </div>`;
  document.body.addEventListener("htmx:sseOpen", () => seen.push("open"));
  document.body.addEventListener("htmx:sseError", () => seen.push("error"));
  document.body.addEventListener("htmx:sseMessage", () => seen.push(document.querySelector("ul").textContent));
  document.body.addEventListener("htmx:sseClose", () => seen.push("close"));
  htmx.process(document.body);
}
