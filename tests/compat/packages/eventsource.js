import { Feed } from "../feed.js";

export const client = new URL("eventsource.client.js", import.meta.url);

export const scenarios = [
  {
    title: "eventsource: resumes after a reset and after a clean end, and stops at a 204",
    async play({ site, tabs, allSee, settle }) {
      const feed = new Feed();
      let finished = false;
      site.app.get("/prices", (request, response) =>
        finished ? response.sendStatus(204) : feed.stream(request, response),
      );

      for (const tab of tabs) await tab.evaluate(() => client.start("/prices"));
      await allSee("open");
      await settle(1);
      feed.publish("5 €", "price");
      await allSee("price 1 5 €");
      site.cut();
      feed.publish("after the reset");
      await allSee("message 2 after the reset");
      await settle(1);
      site.end();
      feed.publish("after the end");
      await allSee("message 3 after the end");
      finished = true;
      site.end();
      await allSee("closed by 204");
      await settle(0);
    },
    expected: Array(3).fill(
      [
        ["open", "price 1 5 €", "error"],
        ["open", "message 2 after the reset", "error"],
        ["open", "message 3 after the end", "error"],
        ["closed by 204"],
      ].flat(),
    ),
  },
];
