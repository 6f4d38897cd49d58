const [login, note] = document.forms;
const [status] = document.getElementsByTagName("output");
const [inbox] = document.getElementsByTagName("ul");

/** @param {HTMLFormElement} form */
async function post(form) {
  const body = JSON.stringify(Object.fromEntries(new FormData(form)));
  const response = await fetch(form.action, { method: "POST", headers: { "content-type": "application/json" }, body });
  if (!response.ok) status.value = await response.text();
  return response.ok;
}

login.onsubmit = async (event) => {
  event.preventDefault();
  if (!(await post(login))) return;
  // Other tabs may still be reading the last user's channel. This makes them ask again, with the new cookie.
  await tabwire.reset();
  location.reload();
};

note.onsubmit = (event) => {
  event.preventDefault();
  post(note);
};

/** @type {string | null} */
const user = await (await fetch("/me")).json();
if (user) {
  const url = `http://127.0.0.1:6001/app/example-key/sse?channel=private-inbox-${user}`;
  const source = new EventSource(url, { withCredentials: true });
  source.addEventListener("pusher:subscription_succeeded", () => (status.value = `Listening as ${user}.`));
  source.onerror = () => (status.value = source.readyState === EventSource.CLOSED ? "Refused." : "Reconnecting…");
  source.addEventListener("note", (event) => {
    const { from, text } = JSON.parse(event.data);
    inbox.appendChild(document.createElement("li")).textContent = `${from}: ${text}`;
  });
}
