/** A small seeded generator (xorshift32), so that a failing run can be played again. */
export function seeded(seed) {
  let state = Math.imul(seed, 0x9e3779b1) || 1;
  function fraction() {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  }
  const below = (limit) => Math.floor(fraction() * limit);
  return { below, chance: (odds) => fraction() < odds, pick: (items) => items[below(items.length)] };
}
