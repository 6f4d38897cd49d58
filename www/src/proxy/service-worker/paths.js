export const WORKER_PATH = "/_tabwire/sw.js";
export const PUSH_SCOPE = "/_tabwire/push/";
