// The messages that this tab has received, newest first.
import { fill, h } from "../console/dom.js";
import { clock } from "../console/format.js";
import { badge } from "../console/widgets.js";
import { byId } from "./page.js";

/**
 * @typedef {object} Message
 * @property {number} time
 * @property {string} text
 * @property {boolean} [own] for this tab alone
 * @property {string[]} [gap] it stands for messages that these channels have lost
 */

const LIMIT = 50;
const GAP = "Some messages may be missing here: the bridge no longer has all that this tab missed.";

export class Inbox {
  #messages;

  /** @param {Message[]} messages those from before, which are kept up to date */
  constructor(messages) {
    this.#messages = messages;
    this.#draw();
  }

  /** @param {Omit<Message, "time">} message */
  add(message) {
    this.#messages.unshift({ time: Date.now(), ...message });
    this.#messages.splice(LIMIT);
    this.#draw();
  }

  /**
   * Each channel reports an absence once, so a channel's second report is another absence.
   * @param {string} channel
   */
  addGap(channel) {
    const reported = this.#messages[0]?.gap;
    if (reported && !reported.includes(channel)) reported.push(channel);
    else this.add({ text: GAP, gap: [channel] });
  }

  #draw() {
    const rows = this.#messages.map(({ time, text, own, gap }) => {
      const tag = gap ? badge("Gap", "warn") : own && badge("This tab only", "accent");
      return h("li", {}, h("time", {}, clock(time)), h("p", {}, text), tag);
    });
    fill(byId("messages"), ...rows);
  }
}
