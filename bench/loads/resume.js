// Many clients that come back at once, as after a deploy.
import { format } from "../figures.js";
import { APPS, generate, microsEach } from "../generator.js";
import { SERVERS } from "../servers.js";

/** @typedef {import("../figures.js").Workload} Workload */

/** @type {Workload} */
export const resume = {
  title: "Resume: 1,000 or 10,000 clients at once, each 10 events behind",
  servers: ["tabwire", "nchan"],
  once: ["nchan"],
  figures: {
    few: { label: "CPU per client, 1,000", format: format.micros },
    many: { label: "10,000", format: format.micros },
    time: { label: "Until 10,000 have caught up", format: format.millis },
  },
  async measure(server, scale) {
    const few = await generate(SERVERS[server], "resume", { subscribers: 1000 * scale, events: 10 });
    const many = await generate(SERVERS[server], "resume", { subscribers: 10_000 * scale, events: 10 });
    return {
      few: microsEach(few.resuming, 1000 * scale),
      many: microsEach(many.resuming, 10_000 * scale),
      time: many.resuming.seconds * 1000,
    };
  },
};

/** @type {Workload} */
export const storm = {
  title: "Storm: 10,000 clients at once, each 300 events of 1 KB behind, while another app publishes 200 a second",
  servers: ["tabwire", "redis-1"],
  runs: 1,
  figures: {
    time: { label: "Until all have caught up", format: format.millis },
    memory: { label: "Peak memory growth", format: format.bytes },
    calm: { label: "Other app's median acknowledgement, before", format: format.millis },
    during: { label: "During", format: format.millis },
  },
  async measure(server, scale) {
    const options = { subscribers: 10_000 * scale, events: 300, bytes: 1000, "bystander-app": APPS[1].id };
    const { resuming, peakMemory, bystanderBefore, bystander } = await generate(SERVERS[server], "resume", options);
    return {
      time: resuming.seconds * 1000,
      memory: peakMemory,
      calm: bystanderBefore.acknowledgementP50Ms,
      during: bystander.acknowledgementP50Ms,
    };
  },
};
