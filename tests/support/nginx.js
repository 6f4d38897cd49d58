import { writeFile } from "node:fs/promises";
import path from "node:path";
import { program } from "../../scripts/programs.js";
import { Child } from "./process.js";
import { freePort, tempDir } from "./scope.js";
import { until } from "./wait.js";

/**
 * Runs an nginx of its own until the scope `t` ends. `server` is the inside of its one server block, less `listen`;
 * `main` and `http` add directives to those contexts.
 *
 *     const nginx = await startNginx(t, `location / { proxy_pass ${bridge.url}; }`);
 */
export async function startNginx(t, server, { main = "", http = "", workers = 1, connections = 1024 } = {}) {
  const folder = await tempDir(t);
  const port = await freePort();
  const configFile = path.join(folder, "nginx.conf");
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((use) => `${use}_temp_path ${use};`);
  await writeFile(
    configFile,
    `${main}
    ${process.getuid() === 0 ? "user root;" : ""}
    daemon off;
    pid nginx.pid;
    error_log stderr notice;
    worker_processes ${workers};
    events { worker_connections ${connections}; }
    http {
      access_log off;
      types { text/html html; text/javascript js; text/css css; application/json json; }
      ${temporary.join("\n")}
      ${http}
      server {
        listen 127.0.0.1:${port};
        ${server}
      }
    }`,
  );
  const child = new Child(t, program("nginx"), ["-p", folder, "-c", configFile, "-e", "stderr"]);
  await child.printed(/start worker process \d+/);
  const retired = () => child.lines.filter((line) => line.includes("gracefully shutting down")).length;
  return {
    url: `http://127.0.0.1:${port}`,
    port,
    folder,
    pid: child.pid,
    get logs() {
      return child.lines.join("\n");
    },
    /** `nginx -s reload`. Returns once the old workers have stopped taking connections. */
    async reload() {
      const before = retired();
      await new Child(t, program("nginx"), ["-p", folder, "-c", configFile, "-e", "stderr", "-s", "reload"]).exited;
      await until(() => retired() >= before + workers, "nginx to reload");
    },
    stop: () => child.stop(),
  };
}
