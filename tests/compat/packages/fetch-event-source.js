import express from "express";
import { until } from "../../support/wait.js";
import { Feed } from "../feed.js";

export const client = new URL("fetch-event-source.client.js", import.meta.url);

const OPEN = "open 200 text/event-stream";
const USERS = ["ann", "ann", "bob"];
const PROMPTS = ["a b", "a b", "c d"];

export const scenarios = [
  {
    title: "@microsoft/fetch-event-source: a GET is shared by token, resumes after a reset and stops at a clean end",
    async play({ site, tabs, allSee, settle }) {
      const feeds = new Map(USERS.map((user) => [user, new Feed()]));
      const publish = (text) => feeds.forEach((feed, user) => feed.publish(text.replace("USER", user)));
      site.app.get("/inbox", (request, response) => {
        const feed = feeds.get(request.get("authorization").replace("Bearer ", ""));
        if (feed) return feed.stream(request, response);
        response.writeHead(401, { "content-type": "text/plain" }).end("bad token");
      });
      const start = (tab, user) =>
        tab.evaluate((authorization) => client.start("/inbox", { headers: { authorization } }), `Bearer ${user}`);

      for (const [index, tab] of tabs.entries()) await start(tab, USERS[index]);
      await allSee(OPEN);
      await settle(2);
      publish("for USER");
      publish("one");
      await allSee("one");
      site.cut();
      publish("missed by USER");
      publish("two");
      await allSee("two");
      await settle(2);
      site.end();
      await allSee("close");
      for (const tab of tabs) await start(tab, "nobody");
      await allSee("gave up: bad token");
      await settle(0);
    },
    expected: USERS.map((user) =>
      [
        [OPEN, `for ${user}`, "one", "error"],
        [OPEN, `missed by ${user}`, "two", "close"],
        ["open 401 text/plain", "gave up: bad token"],
      ].flat(),
    ),
  },
  {
    title: "@microsoft/fetch-event-source: each POST gets its own answer",
    async play({ site, tabs, allSee }) {
      const pending = [];
      site.app.post("/complete", express.text(), (request, response) => {
        const [first, second] = request.body.split(" ");
        response.writeHead(200, { "content-type": "text/event-stream" }).write(`data: ${first}\n\n`);
        pending.push(() => response.end(`data: ${second}\n\n`));
      });
      for (const [index, tab] of tabs.entries()) {
        await tab.evaluate((body) => client.start("/complete", { method: "POST", body }), PROMPTS[index]);
      }
      await until(() => pending.length === 3, "three requests at once");
      pending.forEach((finish) => finish());
      await allSee("close");
    },
    expected: PROMPTS.map((prompt) => [OPEN, ...prompt.split(" "), "close"]),
  },
];
