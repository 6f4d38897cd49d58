// How one version of the worker follows another.
//
// The gateway takes over as soon as it is installed. But where the proxy has put it before the app's own worker, the
// app decides when its new version takes over, as it would without us.
import { worker } from "./scope.js";

/** The proxy's worker for an app that has none of its own. */
const PROXY_WORKER = "/_tabwire/sw.js";

/** A successor that has not taken over after this long is told to ask again. */
const REMINDER_MS = 2000;

export class Updates {
  #isComposed = Boolean(worker.tabwireProxy?.composed);
  #wasAskedToMakeWay = false;

  constructor() {
    if (!this.#isComposed) return;
    const skipWaiting = worker.skipWaiting.bind(worker);
    worker.skipWaiting = () => {
      worker.registration.active?.postMessage({ tabwire: "make-way" }, []);
      return skipWaiting();
    };
  }

  /** Whether open streams are to be ended for a waiting worker. */
  get isSuccessorWanted() {
    return !this.#isComposed || this.#wasAskedToMakeWay;
  }

  onInstall() {
    const active = worker.registration.active;
    const followsProxyWorker = active !== null && new URL(active.scriptURL).pathname === PROXY_WORKER;
    if (!this.#isComposed || followsProxyWorker) this.takeOver();
  }

  async onActivate() {
    if (!this.#isComposed) await worker.clients.claim();
  }

  takeOver() {
    void worker.skipWaiting();
  }

  expectSuccessor() {
    const { installing, waiting } = worker.registration;
    this.#wasAskedToMakeWay = Boolean(installing ?? waiting);
  }

  /** If a request restarts this worker just as it stops, Chromium forgets to hurry it out, for five minutes. */
  remindSuccessor() {
    const { waiting } = worker.registration;
    setTimeout(() => waiting?.postMessage({ tabwire: "take-over" }, []), REMINDER_MS);
  }
}
