// Answers the page script, and other versions of this worker. A command is a message `{tabwire: NAME, …}`.
import { takeOver } from "./updates.js";

/**
 * @param {{ tabwire: string, url?: unknown, cursor?: unknown }} command
 * @param {import("./supervisor.js").Supervisor} supervisor
 * @returns {Promise<unknown>}
 */
export async function answer(command, supervisor) {
  const url = String(command.url);
  switch (command.tabwire) {
    case "ping":
      return undefined;
    case "claim":
      await supervisor.claim({ isActivating: false });
      return true;
    case "take-over":
      return takeOver();
    case "status":
      await supervisor.started();
      return supervisor.status();
    case "reset":
      return supervisor.ask((gateway) => gateway.reset());
    case "disable":
      return supervisor.setDisabled(true);
    case "enable":
      return supervisor.setDisabled(false);
    case "should-reopen":
      return supervisor.ask((gateway) => gateway.wouldServe(url));
    case "was-lost":
      return supervisor.ask((gateway) => !gateway.hasSeen(url));
    case "closed-early":
      return supervisor.tell((gateway) => gateway.closedEarly(url));
    case "cursor":
      return supervisor.saveCursor(url, String(command.cursor));
    default:
      throw new Error(`this worker has no command "${command.tabwire}"`);
  }
}
