// The proxy's targets.
import { format } from "../figures.js";
import { ENGINES, ROUND_TRIP_MS } from "./latency.js";

/** @typedef {import("../targets.js").Target} Target */

const { bytes, count, micros, millis, times } = format;

/** @type {(workload: string, figure: string, measure: string, unit: (value: number) => string) => Target} */
const noMoreThanEither = (workload, figure, measure, unit) => ({
  workload,
  measure,
  goal: "no more than the better of nginx and HAProxy",
  needs: ["tabwire", "nginx", "haproxy"],
  judge(ours, ...peers) {
    const best = Math.min(...peers.map((peer) => peer[figure]));
    return [`${unit(ours[figure])} against ${unit(best)}`, ours[figure] <= best];
  },
});

/** @type {(figure: string, subject: string, limit: number, goal?: string) => Target} */
const addsAtMost = (figure, subject, limit, goal = `${millis(limit)} or less`) => ({
  workload: "proxyLatency",
  measure: `Proxy: time added to ${subject}`,
  goal,
  needs: Object.keys(ENGINES),
  judge(...engines) {
    const results = Object.values(ENGINES).map((name, index) => `${name} ${millis(engines[index][figure])}`);
    return [results.join(", "), engines.every((engine) => engine[figure] <= limit)];
  },
});

/** @type {Target[]} */
export const PROXY_TARGETS = [
  noMoreThanEither("proxyRequests", "small", "Proxy: CPU per GET of 1 KB", micros),
  noMoreThanEither("proxyRequests", "large", "Proxy: CPU per GET of 500 KB", micros),
  {
    workload: "proxyPages",
    measure: "Proxy: CPU per gzipped page that gets the tag",
    goal: "no more than nginx at gzip level 4",
    needs: ["tabwire", "nginx"],
    judge: ({ cpu }, nginx) => [`${micros(cpu)} against ${micros(nginx.cpu)}`, cpu <= nginx.cpu],
  },
  noMoreThanEither("proxyIdle", "memory", "Proxy: memory per idle stream", bytes),
  {
    workload: "proxyLinks",
    measure: "Proxy: 5,000 links of 10 streams",
    goal: "an event reaches every stream",
    judge: ({ delivered, nodes, memory }) => [
      `${count(delivered)} streams, on ${count(nodes)} nodes, in ${bytes(memory)}`,
      delivered >= 50_000,
    ],
  },
  {
    workload: "size",
    measure: "The script that a proxied page waits for, gzipped",
    goal: "8 KB or less",
    judge: ({ proxied }) => [bytes(proxied), proxied <= 8000],
  },
  addsAtMost("event", "an event", 0.5),
  addsAtMost("fetch", "an ordinary `fetch`", 0.05),
  addsAtMost("visit", "a first visit's first event", 50 + 2 * ROUND_TRIP_MS, "50 ms and two round trips of 50 ms"),
  {
    workload: "proxyWire",
    measure: "One carried stream at a round trip of 50 ms",
    goal: "15 MB a second or more",
    judge: ({ fast }) => [`${bytes(fast)} a second`, fast >= 15e6],
  },
  {
    workload: "proxyWire",
    measure: "A quiet carried stream beside three fast ones, at 1 Mbit/s",
    goal: "each event under 300 ms",
    judge: ({ quiet, quietWorst }) => [`median ${millis(quiet)}, slowest ${millis(quietWorst)}`, quietWorst < 300],
  },
  {
    workload: "proxyWire",
    measure: "A carried stream in gzip: wire bytes per event of 1 KB",
    goal: "stays compressed: within 2× native",
    needs: ["tabwire", "native"],
    judge: ({ gzip }, native) => [`${bytes(gzip)}, ${times(gzip / native.gzip)} native`, gzip <= 2 * native.gzip],
  },
];
