// Every workload, in the order of a run.
import { latency } from "./browser/latency.js";
import { link } from "./browser/link.js";
import { size } from "./browser/size.js";
import { tabs } from "./browser/tabs.js";
import { toll } from "./browser/toll.js";
import { burst, paced, quiet, stall, websocket } from "./loads/fan-out.js";
import { idle } from "./loads/idle.js";
import { dead, push } from "./loads/outbox.js";
import { busy, channels, relay, single, singleBusy, users } from "./loads/per-user.js";
import { resume, storm } from "./loads/resume.js";
import { proxyIdle, proxyLinks } from "./proxy/idle.js";
import { proxyLatency } from "./proxy/latency.js";
import { proxyPages, proxyRequests } from "./proxy/requests.js";
import { proxyWire } from "./proxy/wire.js";

/** @typedef {Record<string, import("./figures.js").Workload>} Workloads */

const perUser = { users, single, busy, singleBusy };

/** @type {Record<string, Workloads>} */
export const SECTIONS = {
  proxy: { proxyRequests, proxyPages, proxyIdle, proxyLinks, proxyLatency, proxyWire },
  bridge: { ...perUser, paced, burst, websocket, quiet, idle, stall, channels, resume, storm, relay },
  outbox: { push, dead },
  browser: { size, latency, toll, tabs, link },
};

/** @type {Workloads} */
export const WORKLOADS = Object.assign({}, ...Object.values(SECTIONS));
