// Every workload, in the order of a run.
import { latency } from "./browser/latency.js";
import { link } from "./browser/link.js";
import { size } from "./browser/size.js";
import { tabs } from "./browser/tabs.js";
import { LOADS } from "./loads.js";

/** @type {Record<string, import("./figures.js").Workload>} */
export const WORKLOADS = { ...LOADS, size, latency, tabs, link };
