import { Feed } from "../feed.js";

export const client = new URL("htmx.client.js", import.meta.url);

export const scenarios = [
  {
    title: "htmx-ext-sse: swaps each fragment in once, across a reset, and closes on its event",
    async play({ site, tabs, allSee, settle }) {
      const feed = new Feed();
      site.app.get("/chat", (request, response) => feed.stream(request, response));

      for (const tab of tabs) await tab.evaluate(() => client.start());
      await allSee("open");
      await settle(1);
      feed.publish("<li>a</li>", "line");
      await allSee("a");
      site.cut();
      feed.publish("<li>b</li>", "line");
      await allSee("ab");
      feed.publish("bye", "done");
      await allSee("close");
      await settle(0);
    },
    expected: Array(3).fill(["open", "a", "error", "open", "ab", "close"]),
  },
];
