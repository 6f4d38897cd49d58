import assert from "node:assert/strict";
import { GraphQLNonNull, GraphQLObjectType, GraphQLSchema, GraphQLString } from "graphql";
import { createHandler } from "graphql-sse/lib/use/express";
import { until } from "../../support/wait.js";
import { Feed } from "../feed.js";

export const client = new URL("graphql-sse.client.js", import.meta.url);

const NAMES = ["ann", "ann", "bob"];

function createSchema(subscribe) {
  const greeting = { type: GraphQLString, args: { name: { type: new GraphQLNonNull(GraphQLString) } }, subscribe };
  return new GraphQLSchema({
    query: new GraphQLObjectType({ name: "Query", fields: { unused: { type: GraphQLString } } }),
    subscription: new GraphQLObjectType({ name: "Subscription", fields: { greeting } }),
  });
}

export const scenarios = [false, true].map((singleConnection) => ({
  title: `graphql-sse: each tab gets its own results over ${singleConnection ? "its reserved stream" : "a POST"}`,
  async play({ site, tabs, allSee }) {
    const feed = new Feed();
    let subscriptions = 0;
    const schema = createSchema(async function* (_, { name }) {
      subscriptions += 1;
      for await (const { data } of feed.follow()) {
        yield { greeting: `${data} ${name}` };
        if (data === "bye") return;
      }
    });
    site.app.use("/graphql", createHandler({ schema }));

    for (const [index, tab] of tabs.entries()) {
      await tab.evaluate((...args) => client.start(...args), singleConnection, NAMES[index]);
    }
    await until(() => subscriptions === 3, "three subscriptions");
    if (singleConnection) assert.equal(site.streams, 3);
    feed.publish("hello");
    feed.publish("bye");
    await allSee("complete");
  },
  expected: NAMES.map((name) => [`hello ${name}`, `bye ${name}`, "complete"]),
}));
