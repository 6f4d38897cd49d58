// Every workload, in the order of a run.
import { latency } from "./browser/latency.js";
import { link } from "./browser/link.js";
import { size } from "./browser/size.js";
import { tabs } from "./browser/tabs.js";
import { toll } from "./browser/toll.js";
import { burst, paced, quiet, stall, websocket } from "./loads/fan-out.js";
import { idle } from "./loads/idle.js";
import { dead, push } from "./loads/outbox.js";
import { busy, channels, relay, users } from "./loads/per-user.js";
import { resume, storm } from "./loads/resume.js";
import * as proxy from "./proxy/index.js";

/** Those that need the load generator. */
export const LOADS = { users, busy, paced, burst, websocket, quiet, idle, stall, channels, resume, storm, relay };

/** @type {Record<string, import("./figures.js").Workload>} */
export const WORKLOADS = { ...LOADS, push, dead, size, latency, toll, tabs, link, ...proxy.workloads };
