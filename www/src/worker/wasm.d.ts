// What the build puts before boot.js in sw.js, and what a site may put before that.

/** Compiles the WebAssembly, and gives the exports of a new instance. */
declare function instantiate(): { Gateway: new (config: unknown, host: import("./host.js").Host) => Gateway };

/** It is not checked until the gateway starts. */
declare var tabwireConfig: any;

/** gateway-wasm/src/browser/mod.rs */
interface Gateway {
  fetch(event: FetchEvent): boolean;
  noteActivity(): void;
  setEnabled(isEnabled: boolean): void;
  stepAside(reason: string): void;
  reset(): void;
  timeout(): void;
  stalled(): void;
  drain(): boolean;
  earlyPage(client: string): void;
  page(client: string, isListed: boolean, isHidden: boolean): void;
  wantsRequests(): boolean;
  sent(text: string): void;
  answered(upstream: number, response: Response): boolean;
  chunk(upstream: number, bytes: Uint8Array): void;
  over(upstream: number, isClean: boolean): void;
  failed(upstream: number, cause: "cursor" | "cors" | "network"): void;
  posted(post: number, status: number, refused: unknown[]): void;
  retriesErrors(): boolean;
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
  counters: { proofs: number; guesses: number; restarts: number; turns: number; stalls: number; stepAsides: number };
  memoryBytes: number;
  keys: unknown[];
}
