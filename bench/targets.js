// The targets, each a judgement on one workload's figures.
import { format } from "./figures.js";
import { PROXY_TARGETS } from "./proxy/targets.js";
import { REDIS_ROUND_TRIP_MS } from "./servers.js";

/** @typedef {import("./figures.js").Sample} Sample */

/**
 * @typedef {object} Target
 * @property {string} workload
 * @property {string} measure
 * @property {string} goal
 * @property {string[]} [needs] the servers whose figures are judged; Tabwire alone unless given
 * @property {(...figures: Sample[]) => [result: string, met: boolean]} judge
 */

const { bytes, count, micros, millis, percent, rate, times } = format;

const BESIDE_NCHAN = ["tabwire", "nchan"];
/** A leak of 25 bytes for each event that the worker handles after its warm-up is above this. */
const FLAT_BYTES = 250_000;
const STORM_BYTES = 200e6;

/** @type {(workload: string, load: string, factor: number) => Target} */
const perUser = (workload, load, factor) => ({
  workload,
  measure: `Per user, ${load}: CPU per publish`,
  goal: `${factor}× Nchan's or less`,
  needs: BESIDE_NCHAN,
  judge: ({ cpu }, nchan) => [`${micros(cpu)}, ${times(cpu / nchan.cpu)} Nchan's`, cpu <= factor * nchan.cpu],
});

/** @type {(workload: string, publishers: number) => Target} */
const withWebhook = (workload, publishers) => ({
  workload,
  measure: `Per user, ${publishers} publishers, with a webhook`,
  goal: "within 1.5× the CPU without one",
  needs: ["webhook", "tabwire"],
  judge: ({ cpu }, plain) => [`${micros(cpu)}, ${times(cpu / plain.cpu)}`, cpu <= 1.5 * plain.cpu],
});

/** @type {(workload: string, transport: string, factor: number) => Target} */
const faster = (workload, transport, factor) => ({
  workload,
  measure: `Burst over ${transport}: deliveries per CPU-second`,
  goal: `${factor}× Nchan's or more`,
  needs: BESIDE_NCHAN,
  judge({ perCpuSecond: ours }, { perCpuSecond: theirs }) {
    return [`${rate(ours)}, ${times(ours / theirs)} Nchan's`, ours >= factor * theirs];
  },
});

/** @type {(workload: string, figure: string, measure: string, unit: (value: number) => string) => Target} */
const noMoreThanNchan = (workload, figure, measure, unit) => ({
  workload,
  measure,
  goal: "no more than Nchan's",
  needs: BESIDE_NCHAN,
  judge: (ours, nchan) => [`${unit(ours[figure])} against ${unit(nchan[figure])}`, ours[figure] <= nchan[figure]],
});

/** @type {(workload: string, title: string, efficiency: (figures: Sample) => number) => Target} */
const withTwoThreads = (workload, title, efficiency) => ({
  workload,
  measure: `${title}, two threads: deliveries per CPU-second`,
  goal: "90% of one thread's or more",
  needs: ["threads", "tabwire"],
  judge: (two, one) => [percent(efficiency(two) / efficiency(one)), efficiency(two) >= 0.9 * efficiency(one)],
});

/** @type {(server: string, storage: string) => Target} */
const inAStorm = (server, storage) => ({
  workload: "storm",
  measure: `10,000 resumes of 300 KB, ${storage}`,
  goal: `under ${bytes(STORM_BYTES)} of growth; another app's acknowledgement within 3×`,
  needs: [server],
  judge: ({ memory, calm, during }) => [
    `${bytes(memory)}; ${times(during / calm)}`,
    memory < STORM_BYTES && during <= 3 * calm,
  ],
});

/** @type {Target[]} */
export const TARGETS = [
  ...PROXY_TARGETS,
  perUser("users", "4 publishers, 10,000 channels", 1.5),
  perUser("single", "4 publishers, one channel", 1.5),
  perUser("busy", "64 publishers, 10,000 channels", 0.8),
  perUser("singleBusy", "64 publishers, one channel", 0.8),
  withWebhook("users", 4),
  withWebhook("busy", 64),
  {
    workload: "busy",
    measure: `Per user, 64 publishers, Redis ${REDIS_ROUND_TRIP_MS} ms away: median acknowledgement`,
    goal: "within 1.5 round trips",
    needs: ["redis-far"],
    judge({ acknowledgement }) {
      const trips = acknowledgement / REDIS_ROUND_TRIP_MS;
      return [`${millis(acknowledgement)}, ${times(trips)} the round trip`, trips <= 1.5];
    },
  },
  noMoreThanNchan("paced", "cpu", "Paced: CPU per delivery", micros),
  noMoreThanNchan("paced", "p99", "Paced: p99 latency", millis),
  faster("burst", "SSE", 20),
  noMoreThanNchan("burst", "p99", "Burst over SSE: p99 latency", millis),
  { ...noMoreThanNchan("burst", "p99", "Burst, two threads: p99 latency", millis), needs: ["threads", "nchan"] },
  faster("websocket", "WebSocket", 15),
  withTwoThreads("burst", "Burst", ({ perCpuSecond }) => perCpuSecond),
  withTwoThreads("paced", "Paced", ({ cpu }) => 1 / cpu),
  {
    workload: "quiet",
    measure: "A quiet channel's p99 during a burst",
    goal: "under 20 ms",
    judge: ({ p99 }) => [millis(p99), p99 < 20],
  },
  {
    workload: "idle",
    measure: "Memory per idle SSE subscriber",
    goal: "1 KB or less",
    judge: ({ sse }) => [bytes(sse), sse <= 1000],
  },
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
  inAStorm("tabwire", "SQLite"),
  inAStorm("redis-1", "Redis"),
  {
    workload: "relay",
    measure: "A relay's subscribe at 10,000 channels",
    goal: "the cost at 100, within a quarter",
    needs: ["relay"],
    judge: ({ few, many }) => [`${micros(many)}, ${times(many / few)}`, many <= 1.25 * few],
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
    workload: "toll",
    measure: "Time that a running worker adds to other requests",
    goal: "median under 1 ms",
    judge: ({ navigation, image, fetch }) => [
      `navigation ${millis(navigation)}, image ${millis(image)}, \`fetch\` ${millis(fetch)}`,
      Math.max(navigation, image, fetch) < 1,
    ],
  },
  {
    workload: "tabs",
    measure: "50 tabs at 200 events a second",
    goal: `no loss; under ${bytes(FLAT_BYTES)} of growth after the warm-up`,
    judge: ({ lost, warm, peak }) => [
      `${count(lost)} lost; growth ${bytes(peak - warm)}`,
      lost === 0 && peak - warm < FLAT_BYTES,
    ],
  },
  {
    workload: "link",
    measure: "The bridge's link: 50 tabs × 20 URLs",
    goal: "1 connection",
    judge: ({ streams, connections, linked }) => [
      `${count(streams)} streams on ${count(connections)}; ${bytes(linked)} per event`,
      connections === 1,
    ],
  },
];
