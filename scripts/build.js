// `npm run build`: the release binary, and the browser files in www/dist.
import { binary, provide, writeDist } from "./needs.js";
import { main } from "./run.js";

await main(async () => {
  await provide(["release"]);
  await writeDist(binary("release"));
  console.log(`Built ${binary("release")} and www/dist`);
});
