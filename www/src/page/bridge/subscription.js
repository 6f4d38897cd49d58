import { Listeners } from "./listeners.js";

/** A channel or a sign-in that the app wants. The bridge grants it for one stream, so it is asked for on each. */
export class Subscription {
  wasGranted = false;
  /** @type {() => void} */
  resolve = () => {};
  /** @type {(error: Tabwire.BridgeError) => void} */
  reject = () => {};

  /**
   * @param {string | undefined} channel A sign-in has none.
   * @param {(socketId: string) => object | Promise<object>} sign Gives the request's credentials.
   */
  constructor(channel, sign) {
    this.channel = channel;
    this.sign = sign;
    this.listeners = new Listeners(channel ?? "");
    /** @type {Promise<void>} Settles when it is first granted, refused or withdrawn. */
    this.outcome = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
  }
}
