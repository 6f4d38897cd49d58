// An app with no Tabwire code: an EventSource whose URL is this tab's alone, and a POST whose answer streams.
import { EventSourceParserStream } from "eventsource-parser/stream";
import { byId, write } from "../page.js";

const tab = crypto.randomUUID().slice(0, 4);
const question = /** @type {HTMLInputElement} */ (byId("question"));
const send = /** @type {HTMLButtonElement} */ (byId("send"));

const counter = new EventSource(`/counter?tab=${tab}`);
counter.onmessage = ({ data }) => {
  const event = JSON.parse(data);
  write("counter", String(event.count), "accent");
  write("counter-note", `Counted by the server for tab ${event.tab}`);
};
counter.onerror = () => {
  write("counter", "–", "bad");
  write("counter-note", "Its stream is cut");
};

byId("ask").onsubmit = async (event) => {
  event.preventDefault();
  send.disabled = true;
  write("answer", "Waiting for the server…");
  await ask(question.value).catch(() => byId("answer").append(" (The answer was cut off.)"));
  send.disabled = false;
};

/** @param {string} text */
async function ask(text) {
  const headers = { accept: "text/event-stream", "content-type": "application/json" };
  const response = await fetch("/answer", { method: "POST", headers, body: JSON.stringify({ tab, question: text }) });
  if (!response.ok || !response.body) throw new Error(`status ${response.status}`);
  const events = response.body.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream());
  const reader = events.getReader();
  const words = [];
  for (let event = await reader.read(); !event.done; event = await reader.read()) {
    words.push(event.value.data);
    write("answer", words.join(" "));
  }
}
