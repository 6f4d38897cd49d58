// `npm run dist`: writes www/dist without compiling the servers. npm also runs it to pack, or to install from git.
import { cargo } from "./needs.js";
import { main } from "./run.js";

await main(() => cargo(["run", "--locked", "--package", "tabwire-assets", "--example", "dist"]));
