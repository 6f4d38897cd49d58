// The targets, each a judgement on one workload's figures.
import { format } from "./figures.js";

/** @typedef {import("./figures.js").Sample} Sample */

/**
 * @typedef {object} Target
 * @property {string} workload
 * @property {string} measure
 * @property {string} goal
 * @property {boolean} [againstNchan]
 * @property {(ours: Sample, nchan: Sample) => [result: string, met: boolean]} judge
 */

const { bytes, count, micros, millis, rate, times } = format;

/** A leak of 50 bytes for each event that the worker handles is above this. */
const FLAT_BYTES = 250_000;

/** @type {(workload: string, transport: string, factor: number) => Target} */
const faster = (workload, transport, factor) => ({
  workload,
  measure: `Deliveries per CPU-second, ${transport}`,
  goal: `${factor}× Nchan or more`,
  againstNchan: true,
  judge({ perCpuSecond: ours }, { perCpuSecond: theirs }) {
    return [`${rate(ours)}, ${times(ours / theirs)} Nchan`, ours >= factor * theirs];
  },
});

/** @type {(figure: string, measure: string, unit: (value: number) => string) => Target} */
const lowerWhenPaced = (figure, measure, unit) => ({
  workload: "paced",
  measure,
  goal: "below Nchan's",
  againstNchan: true,
  judge: (ours, nchan) => [`${unit(ours[figure])} against ${unit(nchan[figure])}`, ours[figure] < nchan[figure]],
});

/** @type {Target[]} */
export const TARGETS = [
  faster("burst", "SSE", 20),
  faster("websocket", "WebSocket", 15),
  {
    workload: "idle",
    measure: "Memory per idle subscriber",
    goal: "a fifth of Nchan's or less",
    againstNchan: true,
    judge: (ours, nchan) => [`${bytes(ours.memory)} against ${bytes(nchan.memory)}`, ours.memory * 5 <= nchan.memory],
  },
  lowerWhenPaced("cpu", "Paced: CPU per delivery", micros),
  lowerWhenPaced("p99", "Paced: p99 latency", millis),
  {
    workload: "stall",
    measure: "A stalled reader",
    goal: "closed; no publish fails; others' p99 under 2×",
    judge: ({ closed, failed, p99, calmP99 }) => [
      `${closed ? "closed" : "not closed"}; ${count(failed)} failed; p99 ${times(p99 / calmP99)}`,
      closed === 1 && failed === 0 && p99 < 2 * calmP99,
    ],
  },
  {
    workload: "channels",
    measure: "10,000 channels: cost per operation",
    goal: "within 2× that at 1,000",
    judge(ours) {
      const [subscribe, publish] = [ours.subscribeMany / ours.subscribeFew, ours.publishMany / ours.publishFew];
      return [`subscribe ${times(subscribe)}, publish ${times(publish)}`, Math.max(subscribe, publish) <= 2];
    },
  },
  {
    workload: "resume",
    measure: "10,000 resuming: cost per client",
    goal: "within 2× that at 1,000",
    judge: ({ few, many }) => [times(many / few), many <= 2 * few],
  },
  {
    workload: "size",
    measure: "`sw.js`, gzipped",
    goal: "100 KB or less",
    judge: ({ worker }) => [bytes(worker), worker <= 100_000],
  },
  {
    workload: "latency",
    measure: "Latency that the gateway adds",
    goal: "median under 2 ms",
    judge: ({ shared, linked }) => [`${millis(shared)} shared, ${millis(linked)} linked`, Math.max(shared, linked) < 2],
  },
  {
    workload: "tabs",
    measure: "50 tabs at 200 events a second",
    goal: `no loss; under ${bytes(FLAT_BYTES)} of growth in the last 30 s`,
    judge: ({ lost, halfway, atEnd }) => [
      `${count(lost)} lost; growth ${bytes(atEnd - halfway)}`,
      lost === 0 && atEnd - halfway < FLAT_BYTES,
    ],
  },
  {
    workload: "link",
    measure: "50 tabs × 20 URLs",
    goal: "1 connection",
    judge: ({ streams, connections, linked }) => [
      `${count(streams)} streams on ${count(connections)}; ${bytes(linked)} per event`,
      connections === 1,
    ],
  },
];
