import { echo, useConnectionStatus, useEchoPresence } from "@laravel/echo-react";
import { useEffect, useState } from "react";

/** @param {{ name: string }} props */
export function Chat({ name }) {
  const [lines, setLines] = useState([]);
  const [members, setMembers] = useState([]);
  const status = useConnectionStatus();
  const add = (line) => setLines((earlier) => [...earlier, line]);

  const { channel } = useEchoPresence("chat", "MessageSent", add);
  useEffect(() => {
    channel()
      .here(setMembers)
      .joining((member) => setMembers((present) => [...without(present, member), member]))
      .leaving((member) => setMembers((present) => without(present, member)));
  }, [channel]);

  /** The sender shows its own line, and the server broadcasts to the others. */
  async function send(form) {
    const line = { name, text: form.get("text") };
    add(line);
    await fetch("/messages", {
      method: "POST",
      headers: { "Content-Type": "application/json", "X-Socket-ID": echo().socketId() ?? "" },
      body: JSON.stringify(line),
    });
  }

  const names = members.map((member) => member.name).toSorted();
  return (
    <main>
      <h1>Echo chat</h1>
      <p>
        You are {name}, and <output id="status">{status}</output>. Here: <output id="here">{names.join(", ")}</output>
      </p>
      <ul>
        {lines.map((line, index) => (
          <li key={index}>
            {line.name}: {line.text}
          </li>
        ))}
      </ul>
      <form action={send}>
        <input name="text" aria-label="Message" required /> <button>Send</button>
      </form>
    </main>
  );
}

function without(members, { name }) {
  return members.filter((member) => member.name !== name);
}
