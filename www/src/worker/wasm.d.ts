// What the build puts before boot.js in sw.js, and what a site may put before that.

/** Compiles the WebAssembly, and gives the exports of a new instance. */
declare function instantiate(): { Gateway: new (config: unknown, host: import("./host.js").Host) => Gateway };

/** It is not checked until the gateway starts. */
declare var tabwireConfig: any;

/** gateway-wasm/src/browser/exports.rs */
interface Gateway {
  fetch(event: FetchEvent): boolean;
  noteActivity(): void;
  setEnabled(isEnabled: boolean): void;
  stepAside(reason: string): void;
  reset(): void;
  loaded(stream: number, cursor?: string, retry?: number): void;
  left(stream: number): void;
  closedEarly(url: string): void;
  caughtUp(stream: number): void;
  wouldServe(url: string): boolean;
  hasSeen(url: string): boolean;
  storageKey(url: string): string | undefined;
  status(): GatewayStatus;
}

interface GatewayStatus {
  state: string;
  reason?: string;
  disabledBy?: "browser" | "fleet";
  streams: number;
  upstreams: number;
  counters: { proofs: number; guesses: number; stalls: number; stepAsides: number };
  memoryBytes: number;
  keys: unknown[];
}
