// The demo's buttons: the gateway's switch, and those that open and close tabs.
import { actionButton, button, setAvailable } from "../console/actions.js";
import { count } from "../console/format.js";
import { byId } from "./page.js";

/** @import { Tabs } from "./tabs.js" */

/** How long other tabs are given to appear or to go. */
const PATIENCE_MS = 8000;

/**
 * @param {Tabs} tabs
 * @param {() => Promise<void>} switched
 * @returns {(gateway?: Tabwire.Status) => void} brings the buttons up to date
 */
export function placeControls(tabs, switched) {
  const others = () => tabs.all.filter((tab) => tab !== tabs.own);

  async function switchGateway() {
    const isOn = gateway.ariaChecked === "true";
    await (isOn ? tabwire.disable() : tabwire.enable());
    await switched();
  }

  /** @param {number} wanted */
  async function openMany(wanted) {
    const before = tabs.all.length;
    for (let opened = 0; opened < wanted; opened++) openTab();
    if (await eventually(() => tabs.all.length >= before + wanted)) return `Opened ${count(wanted, "tab")}.`;
    throw new Error("Some new tabs have not appeared. If the site is not frozen, allow pop-ups for it.");
  }

  async function closeOthers() {
    tabs.closeOthers();
    await eventually(() => others().every((tab) => tab.stays));
    if (others().length === 0) return "Closed the other tabs.";
    const cause = "A page may not close a tab that you opened by its address and have browsed in";
    throw new Error(`${count(others().length, "tab stays", "tabs stay")} open. ${cause}: close it yourself.`);
  }

  const gateway = Object.assign(actionButton("Gateway", switchGateway), { id: "gateway", role: "switch" });
  const one = Object.assign(button("Open a tab", openTab, "primary repeatable"), { id: "open-one" });
  const many = Object.assign(
    actionButton("Open 10", () => openMany(10)),
    { id: "open-many" },
  );
  const close = Object.assign(actionButton("Close the others", closeOthers, "small"), { id: "close-others" });
  byId("controls").append(gateway, one, many);
  byId("browser-heading").append(close);

  return (status) => {
    gateway.ariaChecked = String(status?.state === "on" || status?.state === "updating");
    setAvailable(gateway, status !== undefined && status.state !== "unavailable");
    setAvailable(close, others().length > 0);
  };
}

/** Such a tab gets a process of its own, at the price of not being told when a pop-up is blocked. */
function openTab() {
  open(location.pathname, "_blank", "noopener");
}

/** @param {() => boolean} holds */
async function eventually(holds) {
  const deadline = performance.now() + PATIENCE_MS;
  while (!holds() && performance.now() < deadline) await new Promise((resolve) => setTimeout(resolve, 100));
  return holds();
}
