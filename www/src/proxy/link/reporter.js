// Sends this browser's counts to the fleet. The answer can switch carrying off or on.
import { fetch, randomHex } from "../protocol.js";

const INTERVAL_MS = 30_000;
const TIMEOUT_MS = 20_000;

export class Reporter {
  #id = randomHex(16);
  #url;
  #onAnswer;
  #reported = "";
  #reportedAt = 0;
  #isSending = false;
  /** @type {boolean | undefined} */
  isEnabled;

  /**
   * @param {string} url
   * @param {(isEnabled: boolean) => void} onAnswer
   */
  constructor(url, onAnswer) {
    this.#url = url;
    this.#onAnswer = onAnswer;
  }

  /**
   * Reports if the counts have changed, or if it is time to.
   * @param {import("../messages.js").HubStatus} status
   */
  tick({ streams, links }) {
    const counts = { id: this.#id, streams, connections: links, guesses: 0, stalls: 0, step_asides: 0 };
    const body = JSON.stringify(counts);
    if (this.#isSending || (body === this.#reported && Date.now() < this.#reportedAt + INTERVAL_MS)) return;
    this.#reported = body;
    this.#reportedAt = Date.now();
    this.#isSending = true;
    void this.#send(body).finally(() => (this.#isSending = false));
  }

  /** @param {string} body It goes as plain text, which needs no preflight. */
  async #send(body) {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    const sent = fetch(this.#url, { method: "POST", body, credentials: "omit", referrerPolicy: "no-referrer", signal });
    const answer = await sent.then((response) => response.json()).catch(() => undefined);
    if (typeof answer?.enabled !== "boolean") return;
    this.isEnabled = answer.enabled;
    this.#onAnswer(answer.enabled);
  }
}
