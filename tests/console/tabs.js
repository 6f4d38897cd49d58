// For tests that drive tabs of tests/support/browser.js, in any engine.

export const ADMIN_TOKEN = "test-admin-token-0123456789abcdef";

/** Waits until the text of the element that `selector` finds matches. */
export function reads(tab, selector, pattern) {
  const matches = (target, source) => new RegExp(source).test(document.querySelector(target).textContent);
  return tab.until(matches, selector, pattern.source);
}

export const shows = (tab, id, pattern) => reads(tab, `#${id}`, pattern);
export const click = (tab, id) => tab.evaluate((target) => document.getElementById(target).click(), id);

/** Presses the button with this label, once it can be pressed. */
export function clickButton(tab, label) {
  return tab.until((wanted) => {
    const button = [...document.querySelectorAll("button")].find((one) => one.textContent === wanted);
    if (!button || button.ariaDisabled === "true") return false;
    button.click();
    return true;
  }, label);
}
