import { EventSource } from "eventsource";

export function start(url) {
  const source = new EventSource(url);
  source.addEventListener("open", () => seen.push("open"));
  source.addEventListener("error", ({ code }) => seen.push(code ? `closed by ${code}` : "error"));
  for (const type of ["message", "price"]) {
    source.addEventListener(type, (event) => seen.push(`${type} ${event.lastEventId} ${event.data}`));
  }
}
