import { registerRoute, setDefaultHandler } from "workbox-routing";
import { CacheFirst, NetworkOnly } from "workbox-strategies";

registerRoute(({ url }) => url.pathname === "/asset.txt", new CacheFirst());
// It would take every stream that the gateway let through.
setDefaultHandler(new NetworkOnly());
