// Kinds of server. Each says what a connection is sent at one step of the test's clock, so runs can be compared.
//
// `tab` numbers the connection, `age` counts the steps since it opened, and `now` those since the test began.

const event = (data, id) => `${id === undefined ? "" : `id: ${id}\n`}data: ${data}\n\n`;
const when = (isDue, text) => (isDue ? text : "");

/** @type {Record<string, (step: { tab: number, age: number, now: number }) => string>} */
export const CATALOGUE = {
  "broadcast with ids": ({ now }) => event(`news ${now}`, now),
  "broadcast without ids": ({ now }) => event(`news ${now}`),
  greeting: ({ age, now }) => when(age === 0, event("hello")) + event(`news ${now}`),
  snapshot: ({ age, now }) => event(age === 0 ? `state at ${now}` : `patch ${now}`),
  "export job": ({ tab, age }) => when(age === 0, event(`started ${tab}`)) + when(age === 24, event(`result ${tab}`)),
  "late answer": ({ tab, age }) => when(age >= 14, event(`token ${age} for ${tab}`)),
  "long answer": ({ tab, age }) => event(`token ${age} for ${tab}`),
  "counter per request": ({ age }) => event(age),
  "connection id in the greeting": ({ tab, age, now }) =>
    when(age === 0, event(`you are ${tab}`)) + event(`news ${now}`) + when(age === 30, event(`only for ${tab}`)),
  silence: () => "",
  "paced backlog": ({ age, now }) => event(age < 10 ? `old line ${age}` : `new line ${now}`),
};
