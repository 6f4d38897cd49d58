// What the build puts before boot.js in sw.js.

declare const WASM: Uint8Array;

declare namespace wasm_bindgen {
  function initSync(options: { module: Uint8Array }): unknown;

  class Gateway {
    constructor(config: unknown);
    fetch(event: FetchEvent): void;
    command(message: unknown): Promise<unknown>;
  }
}
