// The proxy's workloads, and their targets.
import { format } from "../figures.js";
import { proxyLatency } from "./latency.js";
import { proxyIdle, proxyLinks, proxyRequests } from "./loads.js";

const { bytes, count, micros, millis, times } = format;

export const workloads = { proxyRequests, proxyIdle, proxyLinks, proxyLatency };

/** @type {import("../targets.js").Target[]} */
export const targets = [
  {
    workload: "proxyRequests",
    measure: "Proxy: CPU per ordinary request",
    goal: "within 1.5× of nginx",
    needs: ["tabwire", "nginx"],
    judge: (ours, nginx) => [`${micros(ours.cpu)}, ${times(ours.cpu / nginx.cpu)} nginx`, ours.cpu <= 1.5 * nginx.cpu],
  },
  {
    workload: "proxyIdle",
    measure: "Proxy: memory per idle stream",
    goal: "no more than nginx",
    needs: ["tabwire", "nginx"],
    judge: (ours, nginx) => [`${bytes(ours.memory)} against ${bytes(nginx.memory)}`, ours.memory <= nginx.memory],
  },
  {
    workload: "proxyLatency",
    measure: "Proxy: time added to an event's median",
    goal: "under 1 ms",
    judge: ({ carried }) => [millis(carried), carried < 1],
  },
  {
    workload: "proxyLinks",
    measure: "Proxy: 5,000 links of 10 streams",
    goal: "an event reaches every stream",
    judge: ({ delivered, nodes, memory }) => [
      `${count(delivered)} streams, on ${count(nodes)} nodes, in ${bytes(memory)}`,
      delivered >= 50_000,
    ],
  },
];
