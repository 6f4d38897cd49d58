// `/_tabwire/tabwire.js`: the script that every page behind the proxy waits for.
import { createApi } from "./page/api.js";
import { install } from "./page/install.js";

install(createApi);
