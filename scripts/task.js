// The long runs that stay outside CI: `npm run soak`, `bench`, `chaos` and `fuzz`. Arguments go to the task's script.
import { binary, provide } from "./needs.js";
import { main, run } from "./run.js";

/** @type {Record<string, { script: string, needs: import("./needs.js").Need[] }>} */
const TASKS = {
  soak: { script: "tests/soak/run.js", needs: ["npm", "release", "chromium", "firefox", "webkit", "ps"] },
  bench: {
    script: "bench/run.js",
    needs: ["npm", "release", "chromium", "firefox", "webkit", "nginx", "haproxy", "redis", "wrk"],
  },
  chaos: { script: "tests/cluster/chaos/main.js", needs: ["npm", "release", "redis"] },
  fuzz: { script: "fuzz/run.js", needs: [] },
};

await main(async () => {
  const [name, ...args] = process.argv.slice(2);
  const { script, needs } = TASKS[name];
  const { TABWIRE_BIN } = process.env;
  await provide(needs.filter((need) => need !== "release" || !TABWIRE_BIN));
  await run([process.execPath, script, ...args], { env: { TABWIRE_BIN: TABWIRE_BIN ?? binary("release") } });
});
