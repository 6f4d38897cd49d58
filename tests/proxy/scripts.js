// Seeded scripts of what a server and a page do, to be played on the browser's own objects and on the stand-ins.
//
// A script is `{start, steps}`. `start` runs in the page, and logs what it sees in `log`. Each step acts, and then waits
// for the log to show it, so that two runs differ only if their objects do.
import { reset } from "../support/reset.js";
import { sleep, until } from "../support/wait.js";
import { STREAM } from "./setup.js";

/** Longer than the proxy waits for a head. */
const LATE_MS = 600;

export async function play({ app, tab }, { start, settings, steps }, seed) {
  const responses = [];
  app.routes[`/script${seed}`] = (_, response) => responses.push(response);
  await tab.evaluate(start, `/script${seed}`, settings);
  let response;
  const stage = {
    tab,
    next: async () => (response = await until(() => responses.shift(), "a request")),
    response: () => response,
    /** Waits for an entry after those that earlier steps have waited for. */
    logged: (start) =>
      tab.until(
        (text) =>
          (log.at = log.findIndex((one, at) => at >= (log.from ?? 0) && one.startsWith(text)) + 1) &&
          (log.from = log.at),
        start,
      ),
  };
  for (const step of steps) await step(stage);
  const cursors = app.requestsFor(`/script${seed}`).map(({ headers }) => headers["last-event-id"]);
  return { log: await tab.evaluate(() => [...log]), cursors };
}

const times = (count, make) => Array.from({ length: count }, make);

export function eventSourceScript(random, engine) {
  const field = () =>
    random.pick([
      "data: one",
      "data:two",
      "data:  three",
      "data",
      "data: é✓",
      ": comment",
      "event: named",
      "event:",
      "id: 5",
      "id: a b",
      "id: é✓",
      "id",
      // Firefox drops the whole block.
      engine === "firefox" ? "id" : "id: nul\0",
      "retry: x",
      "other: 1",
      "Data: no",
    ]);
  let marks = 0;

  const events = () => {
    const end = random.pick(["\n", "\r\n", "\r"]);
    // Against the standard, Firefox forgets the id of a block that has no data.
    const last = engine === "firefox" ? `data${end}${end}` : end;
    const blocks = times(1 + random.below(4), () => times(random.below(4), () => field() + end).join("") + last);
    const mark = `mark ${marks++}`;
    const bytes = Buffer.from(`${blocks.join("")}data: ${mark}\n\n`);
    const split = random.below(bytes.length);
    return async ({ response, logged }) => {
      response().write(bytes.subarray(0, split));
      await sleep(10);
      response().write(bytes.subarray(split));
      await logged(`message ${mark}`);
    };
  };
  const open = () => {
    const wait = random.chance(0.15) ? LATE_MS : 0;
    const first = `${random.chance(0.3) ? "\uFEFF" : ""}retry: 20\n\n`;
    return async ({ next, logged }) => {
      const response = await next();
      await sleep(wait);
      response.writeHead(200, STREAM).write(first);
      await logged("open");
    };
  };
  const end = () => {
    const last = random.pick(["", "data: unfinished", "data: unfinished\n"]);
    return ({ response, logged }) => (response().end(last), logged("error"));
  };
  const refusal = (status, headers) => [
    end(),
    async ({ next, logged }) => ((await next()).writeHead(status, headers).end(), logged("error")),
  ];
  const closed = ({ response }) => until(() => response().destroyed, "the app to see the close");
  const endings = [
    () => [({ tab }) => tab.evaluate(() => void (source.close(), log.push(`closed ${source.readyState}`))), closed],
    () => [({ response }) => response().write("data: close\n\ndata: unheard\n\n"), closed],
    () => refusal(204, {}),
    () => refusal(500, STREAM),
    () => refusal(200, { "content-type": "text/plain" }),
  ];
  const connection = () => [open(), ...times(1 + random.below(2), events)];
  const steps = [
    ...times(random.below(3), () => [...connection(), end()]).flat(),
    ...connection(),
    ...random.pick(endings)(),
  ];

  function start(path) {
    const log = (window.log = []);
    const source = (window.source = new EventSource(path));
    log.push(`new ${source.readyState} ${source.url === location.origin + path} ${source.withCredentials}`);
    const note = (event) => {
      const { type, data = "", lastEventId, origin = location.origin } = event;
      const where = [origin === location.origin, event.target === source, event.bubbles, event.constructor.name];
      log.push(`${type} ${data} [${lastEventId}] ${source.readyState} ${where}`);
      if (data === "close") source.close();
      void Promise.resolve()
        .then(() => {})
        .then(() => {})
        .then(() => log.push("its microtasks"));
    };
    Object.assign(source, { onopen: note, onmessage: note, onerror: note });
    source.addEventListener("named", note);
  }
  return { start, steps };
}

export function xhrScript(random) {
  const responseType = random.pick(["", "", "text", "json", "arraybuffer", "blob"]);
  const fate = random.pick(["load", "load", "break", "abort", "abortAtHead", "abortEarly", "reopen", "timeout"]);
  const wait = fate === "abortEarly" || random.chance(0.3) ? LATE_MS : 0;
  const status = wait ? random.pick([200, 404]) : 200;
  const charset = random.pick(["utf-8", "iso-8859-1"]);
  // Until it has this much, a browser may hold a text back to guess at its type.
  const pieces = [`["${"-".repeat(1024)}`, ...times(random.below(3), () => random.pick(["é", "text", "✓✓"])), '"]'];

  const head = async ({ next }) => {
    const response = await next();
    await sleep(wait);
    const headers = { "content-type": `application/x-ndjson; charset=${charset}`, "x-own": ["1", "2"] };
    if (fate !== "abortEarly") response.writeHead(status, headers);
  };
  let total = 0;
  const writes = pieces.map((piece) => {
    const loaded = (total += Buffer.byteLength(piece));
    return ({ response, logged }) => (response().write(piece), logged(`progress ${loaded} `));
  });
  const ended = ({ logged }) => logged("loadend");
  const closed = ({ response }) => until(() => response().destroyed, "the app to see the close");
  const inPage =
    (act) =>
    ({ tab }) =>
      tab.evaluate(act);
  const abort = inPage(() => void (xhr.abort(), log.push(`aborted ${xhr.readyState} ${xhr.status}`)));
  const reopen = inPage(() => void (xhr.open("GET", "/ping"), log.push(`reopened ${xhr.readyState} ${xhr.status}`)));
  const steps = {
    load: [...writes, ({ response }) => response().end(), ended],
    break: [...writes, ({ response }) => reset(response().socket), ended],
    abort: [...writes, abort, closed],
    abortAtHead: [({ response }) => response().write(pieces[0]), ended, closed],
    abortEarly: [abort, closed],
    reopen: [...writes, reopen, closed],
    timeout: [...writes, inPage(() => void (xhr.timeout = 1)), ended, closed],
  }[fate];

  function start(path, settings) {
    const log = (window.log = []);
    const xhr = (window.xhr = new XMLHttpRequest());
    const describe = (body) =>
      body instanceof Blob ? body.size : (body?.byteLength ?? JSON.stringify(body)?.replaceAll("-", ""));
    const note = ({ type, loaded = "" }) => {
      const { readyState, status, statusText, responseURL } = xhr;
      // What is left of a failed answer's head differs between browsers.
      const head = status ? [statusText, responseURL.replace(location.origin, ""), xhr.getResponseHeader("x-own")] : [];
      const state = [readyState, status, ...head];
      const entry = `${type} ${type === "progress" ? loaded : ""} ${state} ${status ? describe(xhr.response) : ""}`;
      // How often a browser says the same again is a matter of its timers.
      if (!log.slice(-2).includes(entry)) log.push(entry);
      if (settings.fate === "abortAtHead" && readyState === 2) xhr.abort();
    };
    xhr.onreadystatechange = note;
    for (const type of ["loadstart", "progress", "load", "error", "abort", "timeout", "loadend"])
      xhr.addEventListener(type, note);
    xhr.open("POST", path);
    xhr.responseType = settings.responseType;
    xhr.setRequestHeader("accept", "application/x-ndjson");
    xhr.send("question");
  }
  return { start, settings: { responseType, fate }, steps: [head, ...steps] };
}
