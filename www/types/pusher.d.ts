import type { RegisterOptions } from "./index.js";

/** Registers the gateway, makes pusher-js ride the link, and gives the class back. On a server it changes nothing. */
export function withTabwire<Pusher extends object>(Pusher: Pusher, options?: Omit<RegisterOptions, "pusher">): Pusher;
