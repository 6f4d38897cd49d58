// The chart of the performance page: Tabwire beside Nchan, as pairs of bars that start at zero.
import { figuresOf } from "./report.js";
import { SERVERS } from "./servers.js";
import { WORKLOADS } from "./workloads.js";

const PANELS = [
  { workload: "users", figure: "cpu", title: "One event for one user: CPU per publish", better: "lower" },
  { workload: "paced", figure: "cpu", title: "Paced to 5,000 subscribers: CPU per delivery", better: "lower" },
  { workload: "burst", figure: "perCpuSecond", title: "Burst: deliveries per CPU-second", better: "higher" },
  { workload: "idle", figure: "sse", title: "Memory per idle subscriber", better: "lower" },
];
const SHOWN = ["tabwire", "nchan"];
const [MARGIN, PANEL_WIDTH, PANEL_HEIGHT, BAR_START, BAR_LENGTH] = [24, 400, 124, 64, 250];

// A viewer's colour scheme need not be that of the page around the image, so the chart paints its own background.
const STYLE = `
  text { font: 14px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
  .title { font-size: 15px; font-weight: 600 }
  .note { font-size: 12px; fill: #59636e }
  .card { fill: #ffffff; stroke: #d1d9e0 }
  .tabwire { fill: #0969da }
  .nchan { fill: #818b98 }
  @media (prefers-color-scheme: dark) {
    text { fill: #f0f6fc }
    .note { fill: #9198a1 }
    .card { fill: #0d1117; stroke: #3d444d }
    .tabwire { fill: #4493f8 }
  }`;

/**
 * @param {import("./figures.js").Results} results
 * @returns {string} an SVG document
 */
export function chart(results) {
  const [width, height] = [2 * PANEL_WIDTH + MARGIN, 2 * PANEL_HEIGHT + MARGIN];
  const panels = PANELS.map(({ workload, figure, title, better }, index) => {
    const values = SHOWN.map((server) => figuresOf(results, workload, server)?.[figure]);
    const longest = Math.max(...values.map((value) => value ?? 0));
    const bars = SHOWN.map((server, row) => {
      const value = values[row];
      const length = value === undefined ? 0 : Math.max(1, Math.round((value / longest) * BAR_LENGTH));
      const label = value === undefined ? "not measured" : WORKLOADS[workload].figures[figure].format(value);
      const y = 44 + row * 28;
      return `
  <text y="${y + 15}">${SERVERS[server].label}</text>
  <rect class="${server}" x="${BAR_START}" y="${y}" width="${length}" height="20" rx="2"/>
  <text x="${BAR_START + length + 8}" y="${y + 15}">${label}</text>`;
    });
    return `<g transform="translate(${MARGIN + (index % 2) * PANEL_WIDTH} ${MARGIN + (index >> 1) * PANEL_HEIGHT})">
  <text class="title" y="13">${title}</text>
  <text class="note" y="32">${better} is better</text>${bars.join("")}
</g>`;
  });
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}" role="img">
<title>Tabwire beside Nchan, each on one core</title>
<style>${STYLE}
</style>
<rect class="card" x="0.5" y="0.5" width="${width - 1}" height="${height - 1}" rx="8"/>
${panels.join("\n")}
</svg>
`;
}
