// For generated exchanges, the client and the app each see through the proxy what they see without it, but for the
// changes that docs/front-server.md lists. `TABWIRE_SEED=N` plays one exchange again.
import assert from "node:assert/strict";
import http from "node:http";
import { test } from "node:test";
import zlib from "node:zlib";
import { seeded } from "../support/random.js";
import { HTML, NAVIGATION, PAGE, runProxy, startApp, TAG, zstdFrame } from "./setup.js";

const SEEDS = process.env.TABWIRE_SEED ? [Number(process.env.TABWIRE_SEED)] : [...Array(600).keys()];

const ETAG = '"v1"';
const MODIFIED = "Thu, 01 Jan 2026 00:00:00 GMT";

const ENCODERS = {
  identity: (bytes) => bytes,
  gzip: zlib.gzipSync,
  deflate: zlib.deflateSync,
  br: (bytes) => zlib.brotliCompressSync(bytes, { params: { [zlib.constants.BROTLI_PARAM_QUALITY]: 2 } }),
  zstd: (bytes) => Buffer.concat([zstdFrame(bytes.subarray(0, 50)), zstdFrame(bytes.subarray(50))]),
};

const CLIENTS = {
  navigation: NAVIGATION,
  "plain navigation": { Accept: "text/html", "Accept-Encoding": "gzip", "Upgrade-Insecure-Requests": "1" },
  script: { Accept: "text/html", "Sec-Fetch-Dest": "empty" },
  curl: { Accept: "*/*" },
};

const CONDITIONS = [
  { "If-None-Match": ETAG },
  { "If-None-Match": '"v0"' },
  { "If-Modified-Since": MODIFIED },
  { Range: "bytes=3-40" },
  { Range: "bytes=3-40", "If-Range": ETAG },
];

const ODD_LINES = [
  "x-lower: 1",
  "X-UPPER: 2",
  "X-Empty:",
  "X-Latin: caf\xe9",
  "Set-Cookie: a=1\r\nSet-Cookie: b=2; Path=/",
  "Vary: Cookie",
  "Vary: Origin",
  `X-Long: ${"x".repeat(20_000)}`,
  Array.from({ length: 150 }, (_, index) => `X-Line-${index}: ${index}`).join("\r\n"),
];

function generate(seed) {
  const { below, chance, pick } = seeded(seed);
  const noise = (length) => Buffer.from(Array.from({ length }, () => below(256)));
  const method = pick(["GET", "GET", "GET", "HEAD", "POST", "PUT", "DELETE"]);
  const client = pick(Object.keys(CLIENTS));
  const isPage = chance(0.6);
  const tail = noise(pick([0, 100, 100, 90_000]));
  return {
    method,
    client,
    path: `/${seed}/${pick(["", "a%20b", "a%2Fb//c", "a;b=c"])}${pick(["", "?", "?q=%26&q=|"])}`,
    headers: { ...CLIENTS[client], ...(chance(0.4) && pick(CONDITIONS)), "x-MiXed": "1", TE: "trailers" },
    upload: ["POST", "PUT"].includes(method) ? noise(pick([0, 10, 70_000])) : undefined,
    isUploadChunked: chance(0.5),
    status: pick(["200 OK", "200 OK", "200 Fine", "201 Created", "204 No Content", "302 Found", "404 Gone Fishing"]),
    type: isPage ? HTML["content-type"] : pick(["application/pdf", "application/json", "text/event-stream"]),
    text: isPage ? Buffer.concat([Buffer.from(PAGE), tail]) : tail,
    coding: pick(Object.keys(ENCODERS)),
    lines: ODD_LINES.filter(() => chance(0.2)),
    isSealed: chance(0.1),
    hasHints: chance(0.1),
    framing: pick(["length", "chunks", "chunks", "trailers", "close"]),
    pieceBytes: pick([7, 1000, 50_000]) + Math.floor(tail.length / 50),
    isCut: chance(0.08),
  };
}

/** The app's status and coded body, once conditions and ranges are applied. */
function represent(plan, { method, headers }) {
  const whole = ENCODERS[plan.coding](plan.text);
  if (method !== "GET" || !plan.status.startsWith("200")) return { status: plan.status, body: whole };
  if (headers["if-none-match"] === ETAG || headers["if-modified-since"]) return { status: "304 Not Modified" };
  if (headers.range) return { status: "206 Partial Content", body: whole.subarray(3, 41) };
  return { status: plan.status, body: whole };
}

/** Writes the answer byte by byte, as no library would. */
function answer(plan, request) {
  const { socket } = request;
  const { status, body = Buffer.alloc(0) } = represent(plan, request);
  const hasBody = !/^[23]04/.test(status);
  const isChunked = ["chunks", "trailers"].includes(plan.framing);
  const head = [
    `HTTP/1.1 ${status}`,
    `Date: ${MODIFIED}\r\nETag: ${ETAG}\r\nLast-Modified: ${MODIFIED}\r\nConnection: close`,
    ...plan.lines,
    plan.isSealed && "Cache-Control: no-transform",
    hasBody && `Content-Type: ${plan.type}\r\nContent-Encoding: ${plan.coding}`,
    hasBody && plan.framing === "length" && `Content-Length: ${body.length}`,
    hasBody && plan.framing === "trailers" && "Trailer: Server-Timing",
    hasBody && isChunked && "Transfer-Encoding: chunked",
  ];
  if (plan.hasHints) socket.write("HTTP/1.1 103 Early Hints\r\nLink: </a.css>; rel=preload\r\n\r\n");
  socket.write(`${head.filter(Boolean).join("\r\n")}\r\n\r\n`, "latin1");
  if (!hasBody || request.method === "HEAD") return socket.end();
  const sent = plan.isCut && plan.framing === "length" ? body.subarray(0, -1) : body;
  for (let start = 0; start < sent.length; start += plan.pieceBytes) {
    const piece = sent.subarray(start, start + plan.pieceBytes);
    if (isChunked) socket.write(`${piece.length.toString(16)};n=v\r\n`);
    socket.write(piece);
    if (isChunked) socket.write("\r\n");
  }
  if (isChunked && !plan.isCut) socket.write(`0\r\n${plan.framing === "trailers" ? "Server-Timing: db\r\n" : ""}\r\n`);
  socket.end();
}

/** Each header's lines as they are spelled, less those that belong to one hop. */
function linesOf(rawHeaders) {
  const lines = {};
  for (let index = 0; index < rawHeaders.length; index += 2) {
    const name = rawHeaders[index].toLowerCase();
    if (/^(connection|keep-alive|transfer-encoding|te|x-forwarded-.*)$/.test(name)) continue;
    (lines[name] ??= []).push(`${rawHeaders[index]}: ${rawHeaders[index + 1]}`);
  }
  return lines;
}

function exchange(url, plan, agent) {
  const headers = { Host: "app.test", ...plan.headers };
  const options = { agent, method: plan.method, path: plan.path, headers, maxHeaderSize: 1 << 16 };
  return new Promise((resolve) => {
    const request = http.request(url, options, async (response) => {
      const chunks = await response.toArray().catch(() => {});
      const { statusCode, statusMessage, rawHeaders, trailers } = response;
      const status = `${statusCode} ${statusMessage}`;
      resolve(chunks ? { status, lines: linesOf(rawHeaders), body: Buffer.concat(chunks), trailers } : "broken");
    });
    request.on("error", () => resolve("broken"));
    if (plan.upload && plan.isUploadChunked) request.write(plan.upload);
    request.end(plan.isUploadChunked ? undefined : plan.upload);
  });
}

/** Takes the manual's changes out of both readings, and checks each on the way. */
function discountChanges(plan, direct, proxied, getsTag) {
  const varies = ({ lines }) => (lines.vary ?? []).flatMap((line) => line.slice("Vary: ".length).split(", "));
  if (varies(proxied).includes("Sec-Fetch-Dest")) {
    assert.ok(plan.type === "text/html" || direct.status.startsWith("304"));
    assert.equal(proxied.lines.vary.length, 1);
    assert.deepEqual(varies(proxied).slice(0, varies(proxied).indexOf("Sec-Fetch-Dest")), varies(direct));
    for (const { lines } of [direct, proxied]) delete lines.vary;
  }
  if (plan.method === "HEAD") delete direct.lines.trailer;
  if (!getsTag) return;
  const text = (plan.coding === "identity" ? proxied.body : zlib.gunzipSync(proxied.body)).toString("latin1");
  assert.match(text, TAG);
  assert.match(proxied.lines.etag[0], /^ETag: "v1-tabwire-\w+"$/);
  proxied.body = Buffer.from(text.replace(TAG, ""), "latin1");
  direct.body = plan.text;
  for (const name of ["etag", "content-length", "content-encoding", "accept-ranges"]) {
    for (const { lines } of [direct, proxied]) delete lines[name];
  }
}

test("a client reads through the proxy what it reads from the app", async (t) => {
  let plan;
  let heard;
  const app = await startApp(t, async (request) => {
    const body = Buffer.concat(await request.toArray());
    heard.push({ method: request.method, url: request.url, lines: linesOf(request.rawHeaders), body });
    request.socket.on("error", () => {});
    answer(plan, request);
  });
  const proxy = await runProxy(t, app.url);
  const agent = new http.Agent({ keepAlive: true });
  t.after(() => agent.destroy());
  const outcomes = new Set();

  async function compare() {
    heard = [];
    let direct = await exchange(app.url, plan, false);
    const proxied = await exchange(proxy.url, plan, agent);
    assert.deepEqual(heard[1], heard[0]);

    const isShownPage = plan.client.endsWith("navigation") && plan.type === "text/html" && !plan.isSealed;
    if (isShownPage && direct.status?.startsWith("304")) {
      // The client's copy has no tag, so it is replaced.
      direct = await exchange(app.url, { ...plan, headers: CLIENTS[plan.client] }, false);
    }
    const getsTag = isShownPage && plan.method !== "HEAD" && /^(200|201|404)/.test(direct.status);
    if (direct !== "broken" && proxied !== "broken") discountChanges(plan, direct, proxied, getsTag);
    assert.deepEqual(proxied, direct);
    outcomes.add(getsTag ? "tagged" : (direct.status?.slice(0, 3) ?? direct));
  }

  for (const seed of SEEDS) {
    plan = generate(seed);
    await compare().catch((cause) => {
      throw new Error(`seed ${seed}: ${cause.message.slice(0, 2000)}`);
    });
  }
  if (SEEDS.length > 1) assert.equal([...outcomes].toSorted().join(), "200,201,204,206,302,304,404,broken,tagged");
});
