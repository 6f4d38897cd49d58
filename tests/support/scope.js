// Everything that a test starts belongs to a scope `t`: the test's context, or any object with `after(fn)`.
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import net from "node:net";
import os from "node:os";
import path from "node:path";

const stacks = new WeakMap();

/** Like `t.after`, but last in, first out: a process stops before its folder goes. */
export function defer(t, cleanUp) {
  if (!stacks.has(t)) {
    stacks.set(t, []);
    t.after(async () => {
      const failures = [];
      for (const step of stacks.get(t).splice(0).toReversed()) {
        try {
          await step();
        } catch (error) {
          failures.push(error);
        }
      }
      if (failures.length > 0) throw failures[0];
    });
  }
  stacks.get(t).push(cleanUp);
}

/** A scope for code that is not a test: `await withScope(async (t) => { await startBridge(t); … })`. */
export async function withScope(body) {
  const hooks = [];
  try {
    return await body({ after: (hook) => hooks.push(hook) });
  } finally {
    for (const hook of hooks.toReversed()) await hook();
  }
}

export async function tempDir(t) {
  const folder = await mkdtemp(path.join(os.tmpdir(), "tabwire-"));
  defer(t, () => rm(folder, { recursive: true, force: true, maxRetries: 5 }));
  return folder;
}

/** A port below the kernel's ephemeral range, so that no outgoing connection takes it while its server restarts. */
export async function freePort() {
  for (;;) {
    const port = randomInt(11_000, 32_000);
    const probe = net.createServer().listen(port, "127.0.0.1");
    try {
      await once(probe, "listening");
      await once(probe.close(), "close");
      return port;
    } catch (error) {
      if (error.code !== "EADDRINUSE") throw error;
    }
  }
}

/** Serves a `node:http` server on loopback for the length of the scope, and gives its URL. */
export async function listen(t, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  defer(t, () => {
    server.close();
    server.closeAllConnections();
  });
  return `http://127.0.0.1:${server.address().port}`;
}
