// What a tab and the hub say to each other on their port. A stream goes by its ticket's id.

export interface Claim {
  address: Required<import("./protocol.js").Address>;
  seconds: number;
}

export type ToHub =
  | ["hello", reportUrl: string | undefined]
  | ["claim", ticket: string, Claim]
  | ["allow", ticket: string, total: number]
  | ["close", ticket: string]
  /** The tab holds a Web Lock of this name for as long as it lives, if it can. */
  | ["pong", lock: string | undefined]
  | ["status"]
  | ["goodbye"];

export type ToTab =
  | ["frame", ticket: string, kind: string, payload?: Uint8Array<ArrayBuffer>]
  | ["ping"]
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
