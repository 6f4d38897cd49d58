import { initTRPC, tracked } from "@trpc/server";
import { createExpressMiddleware } from "@trpc/server/adapters/express";
import { Feed } from "../feed.js";

export const client = new URL("trpc.client.js", import.meta.url);

function createRouter(feed) {
  const { router, procedure } = initTRPC.create();
  return router({
    posts: procedure
      .input((input) => input)
      .subscription(async function* ({ input, signal }) {
        for await (const { id, data } of feed.follow(input?.lastEventId, signal)) {
          if (data === "the end") return;
          yield tracked(String(id), data);
        }
      }),
  });
}

export const scenarios = [
  {
    title: "tRPC: a late tab's subscription starts, and tracked events resume after a reset",
    async play({ site, tabs, allSee, settle }) {
      const feed = new Feed();
      site.app.use("/trpc", createExpressMiddleware({ router: createRouter(feed) }));

      for (const tab of tabs) {
        await tab.evaluate(() => client.start());
        await tab.until(() => seen.includes("started"));
      }
      await settle(1);
      feed.publish("first");
      await allSee("1 first");
      site.cut();
      feed.publish("missed");
      await allSee("2 missed");
      await settle(1);
      feed.publish("the end");
      await allSee("complete");
      await settle(0);
    },
    expected: Array(3).fill(["started", "1 first", "started", "2 missed", "complete"]),
  },
];
