import { fill, h } from "../dom.js";
import { number } from "../format.js";
import { card } from "../widgets.js";

const SECONDS = 60;

/** Events per second over the last minute, worked out from readings of a running total. */
export function rateChart() {
  const rates = Array.from({ length: SECONDS }, () => 0);
  const bars = rates.map(() => h("div"));
  const scale = h("div", { class: "scale", "aria-hidden": "true" });
  const caption = h("span", { class: "muted" });
  const plot = h(
    "div",
    { class: "bars", role: "img", "aria-label": "Events per second over the last minute" },
    ...bars,
  );
  const span = h("div", { class: "span row" }, h("span", {}, "1 minute ago"), h("span", {}, "Now"));
  /** @type {{ total: number, time: number } | undefined} */
  let last;

  function draw() {
    const peak = Math.max(...rates);
    const top = roundUp(peak);
    rates.forEach((rate, index) => (bars[index].style.height = `${(100 * rate) / top}%`));
    fill(scale, ...[top, top / 2, 0].map((mark) => h("span", {}, number(mark))));
    fill(caption, `Now ${number(rates[SECONDS - 1])} · peak ${number(peak)}`);
  }

  return {
    element: card("Events per second", caption, h("div", { class: "chart padded" }, scale, plot, span)),
    /**
     * @param {number} total
     * @param {number} time in milliseconds
     */
    record(total, time) {
      if (last) {
        const seconds = (time - last.time) / 1000;
        // The total starts again when the bridge loses its history.
        const rate = Math.max(0, total - last.total) / seconds;
        // After a pause, such as a spell in the background, only the average is known.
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
 * The next round number that can be halved for the middle mark.
 * @param {number} peak
 */
function roundUp(peak) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  return unit * ([2, 4, 6, 8].find((step) => step * unit >= peak) ?? 10);
}
