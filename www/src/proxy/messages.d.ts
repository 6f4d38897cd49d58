// What a tab and the hub say to each other on their port. A stream goes by its ticket's id.

export interface Claim {
  address: Required<import("./protocol.js").Address>;
  seconds: number;
  /** Set once a hub has taken the claim. If that hub dies, the next one moves the stream from here. */
  place?: Place;
}

export interface Place {
  link: string;
  stream: number;
  /** How many of the stream's frames the tab has had from this link. */
  received: number;
}

/** What lasts only as long as a tab does: the name of a Web Lock, or else a blob's URL. */
export type SignOfLife = { lock?: string; url?: string };

export type ToHub =
  | ["hello", reportUrl: string | undefined]
  | ["claim", ticket: string, Claim]
  | ["allow", ticket: string, total: number]
  | ["close", ticket: string]
  | ["sign", SignOfLife]
  | ["pong"]
  /** Nobody holds this lock. */
  | ["released", lock: string]
  | ["status"]
  | ["goodbye"];

export type ToTab =
  | ["frame", ticket: string, kind: string, payload?: Uint8Array<ArrayBuffer>]
  | ["placed", ticket: string, Place]
  /** The first message on a port. `locks` are those of the tabs that are silent. */
  | ["ping", hub: string, locks: string[]]
  /** Requests to this origin are not to be marked for a while. */
  | ["trouble", origin: string, reason: string]
  /** The answer to a report. */
  | ["switch", isEnabled: boolean]
  | ["status", HubStatus];

export interface HubStatus {
  streams: number;
  links: number;
  state: "open" | "connecting" | "idle";
}
