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

/** Ports below the kernel's ephemeral range, so that no outgoing connection takes one while its server restarts. */
const PORTS = { first: 11_000, blocks: 200, blockSize: 100 };

/** Listens on `port`, or gives nothing if it is taken. */
async function tryListen(port) {
  const server = net.createServer().listen(port, "127.0.0.1");
  try {
    await once(server, "listening");
    return server;
  } catch (error) {
    if (error.code !== "EADDRINUSE") throw error;
  }
}

/** A process owns a block of ports by listening on the first of them until it exits. */
async function* ownPorts() {
  for (;;) {
    const first = PORTS.first + randomInt(PORTS.blocks) * PORTS.blockSize;
    const claim = await tryListen(first);
    if (!claim) continue;
    claim.unref();
    for (let port = first + 1; port < first + PORTS.blockSize; port++) {
      const probe = await tryListen(port);
      if (!probe) continue;
      await once(probe.close(), "close");
      yield port;
    }
  }
}

const ports = ownPorts();

/** A port that no other test process is given, and that this one is given only once. */
export async function freePort() {
  return (await ports.next()).value;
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
