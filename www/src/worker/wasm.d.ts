// What the build puts before boot.js in sw.js.

/** Compiles the WebAssembly, and gives the exports of a new instance. */
declare function instantiate(): { Gateway: new (config: unknown) => Gateway };

interface Gateway {
  fetch(event: FetchEvent): void;
  command(message: unknown): Promise<unknown>;
}
