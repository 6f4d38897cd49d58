// `npm start`: builds what is missing and serves the demo. Arguments go to `tabwire serve`.
import { existsSync, mkdirSync } from "node:fs";
import path from "node:path";
import { binary, provide, writeDist } from "./needs.js";
import { ROOT } from "./programs.js";
import { main, run } from "./run.js";

const CONFIG = "tabwire-data/tabwire.toml";

await main(async () => {
  const tabwire = binary("release");
  if (!existsSync(tabwire)) console.log("Building Tabwire. The first build takes a few minutes.");
  await provide(["release"]);
  await writeDist(tabwire);
  if (!existsSync(path.join(ROOT, CONFIG))) {
    mkdirSync(path.join(ROOT, path.dirname(CONFIG)), { recursive: true });
    await run([tabwire, "init", CONFIG], { quiet: true });
  }
  // Ctrl+C reaches the bridge too. Stay until it has shut down.
  process.on("SIGINT", () => {});
  await run([tabwire, "serve", "--config", CONFIG, "--demo", ...process.argv.slice(2)]);
});
