import { fill, h } from "../dom.js";
import { number } from "../format.js";
import { card } from "../widgets.js";

const SECONDS = 60;
/** Readings further apart than this, as after an outage, say nothing about any one second between them. */
const MAX_STEP_SECONDS = 5;

/** Events per second over the last minute, worked out from readings of a running total. */
export function rateChart() {
  /** @type {(number | undefined)[]} A second in which nothing was read has no rate. */
  const rates = Array.from({ length: SECONDS }, () => undefined);
  const bars = rates.map(() => h("div"));
  const scale = h("div", { class: "scale", "aria-hidden": "true" });
  const caption = h("span", { class: "muted" });
  const plot = h(
    "div",
    { class: "bars", role: "img", "aria-label": "Events per second over the last minute" },
    ...bars,
  );
  const span = h(
    "div",
    { class: "span row" },
    ...["1 minute ago", "Grey: not measured", "Now"].map((text) => h("span", {}, text)),
  );
  /** @type {{ total: number, time: number } | undefined} */
  let last;

  function draw() {
    const peak = Math.max(...rates.map((rate) => rate ?? 0));
    const top = roundUp(peak);
    rates.forEach((rate, index) => {
      bars[index].classList.toggle("unknown", rate === undefined);
      bars[index].style.height = `${(100 * (rate ?? top)) / top}%`;
    });
    const now = rates.at(-1);
    fill(scale, ...[top, top / 2, 0].map((tick) => h("span", {}, number(tick))));
    fill(caption, `Now ${now === undefined ? "–" : number(now)} · peak ${number(peak)}`);
  }

  return {
    element: card("Events per second", caption, h("div", { class: "chart padded" }, scale, plot, span)),
    /**
     * @param {number} total
     * @param {number} time in milliseconds
     */
    record(total, time) {
      // A change of panel takes a reading out of turn.
      if (last && time - last.time < 1000) return;
      if (last) {
        const seconds = (time - last.time) / 1000;
        // The total starts again when the bridge loses its history.
        const known = total >= last.total && seconds <= MAX_STEP_SECONDS;
        const rate = known ? (total - last.total) / seconds : undefined;
        const steps = Math.min(SECONDS, Math.max(1, Math.round(seconds)));
        rates.splice(0, steps);
        while (rates.length < SECONDS) rates.push(rate);
      }
      last = { total, time };
      draw();
    },
  };
}

/**
 * The next round number that can be halved for the middle tick.
 * @param {number} peak
 */
function roundUp(peak) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  return unit * ([2, 4, 6, 8].find((step) => step * unit >= peak) ?? 10);
}
