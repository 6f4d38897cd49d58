/** A new id for a mark, which gateway-wasm/src/mark.rs describes. */
export function markId() {
  return `${Date.now()}-${Math.random().toString(36).slice(2)}`;
}
