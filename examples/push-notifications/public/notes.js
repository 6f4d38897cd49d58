const BRIDGE = "http://127.0.0.1:6001";
const [login] = document.forms;
const [status] = document.getElementsByTagName("output");
const [notes] = document.getElementsByTagName("ul");
const [notify, logout] = document.querySelectorAll("p button");

/**
 * @param {string} url
 * @param {object} body
 */
async function post(url, body) {
  const headers = { "content-type": "application/json" };
  const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

addEventListener("unhandledrejection", ({ reason }) => (status.value = reason.message));

login.onsubmit = async (event) => {
  event.preventDefault();
  await post("/login", Object.fromEntries(new FormData(login)));
  location.reload();
};

logout.onclick = async () => {
  await tabwire.push.signOut();
  await post("/logout", {});
  await tabwire.reset();
  location.reload();
};

/** @type {{ name: string, token: string } | null} */
const user = await (await fetch("/me")).json();
if (user) {
  login.hidden = true;
  notify.parentElement.hidden = false;
  notify.onclick = async () => {
    await tabwire.push.subscribe({ appId: "1", bridge: BRIDGE, token: user.token });
    status.value = `Notifications are on for ${user.name}.`;
  };

  const connection = tabwire.connect(`${BRIDGE}/app/example-key`, {
    onMessage({ event, data }) {
      if (event === "note") notes.appendChild(document.createElement("li")).textContent = data;
    },
  });
  await connection.signin((request) => post("/signin", request));
  status.value = `Listening as ${user.name}.`;
  // Once the user has agreed, each visit brings the device up to date.
  if (tabwire.push.isSupported && Notification.permission === "granted") notify.click();
}
