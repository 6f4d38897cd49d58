import { mkdir, readFile, symlink, writeFile } from "node:fs/promises";
import path from "node:path";
import { ROOT } from "../../scripts/programs.js";
import { freePort, tempDir } from "./scope.js";

/** Copies these files of an example, moved to free ports. `url(port)` says where a port of its README now is. */
export async function copyExample(t, name, files) {
  const cwd = await tempDir(t);
  const ports = { 3000: await freePort(), 6001: await freePort(), 8080: await freePort() };
  for (const file of files) {
    const text = await readFile(path.join(ROOT, "examples", name, file), "utf8");
    await mkdir(path.dirname(path.join(cwd, file)), { recursive: true });
    await writeFile(
      path.join(cwd, file),
      text.replace(/\b(3000|6001|8080)\b/g, (port) => ports[port]),
    );
  }
  await symlink(path.join(ROOT, "node_modules"), path.join(cwd, "node_modules"));
  return { cwd, url: (port) => `http://127.0.0.1:${ports[port]}` };
}
