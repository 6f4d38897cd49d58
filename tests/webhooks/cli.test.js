// `tabwire webhooks …` against a running bridge.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { BINARY } from "../support/bridge.js";
import { Receiver, startSender } from "./receiver.js";

function commandLine(bridge) {
  const run = (...words) =>
    new Promise((resolve) => {
      execFile(BINARY, ["webhooks", ...words, "--config", bridge.configFile], (error, stdout, stderr) =>
        resolve({ code: error?.code ?? 0, stdout, stderr }),
      );
    });
  const json = async (...words) => {
    const { code, stdout, stderr } = await run(...words);
    assert.equal(code, 0, stderr);
    return JSON.parse(stdout);
  };
  return { run, json };
}

test("the command line takes an endpoint through its whole life", async (t) => {
  const bridge = await startSender(t, { webhooks: { retry_seconds: [] } });
  const receiver = await Receiver.start(t);
  const { run, json } = commandLine(bridge);

  const { id, secret } = await json("create", receiver.url, "--event", "user.*", "--channel", "a", "--channel", "b");
  Object.assign(receiver, { route: `webhooks/${id}`, endpoint: { secret } });
  const edited = await json("edit", id, "--target", `${receiver.url}/v2`, "--description", "two\nlines\u001b[2J");
  assert.deepEqual([edited.url, edited.events, edited.channels], [`${receiver.url}/v2`, ["user.*"], ["a", "b"]]);
  assert.deepEqual(await json("show", id), edited);
  assert.deepEqual(await json("list", "--json"), { endpoints: [edited] });
  const table = new RegExp(`^ID +FORMAT .*\n${id} +envelope +true +0 +0 +\\S+/v2 +two�lines�\\[2J\n$`);
  assert.match((await run("list")).stdout, table);

  const ping = await json("test", id);
  assert.equal(receiver.verify(receiver.requests[0]).id, ping.id);
  receiver.answer = 500;
  await bridge.publish("a", "user.banned");
  await receiver.drained(bridge);
  const newest = await run("deliveries", id, "--limit", "1");
  assert.match(newest.stdout, /^TIME .*\n\S+Z +msg_\w+ +user\.banned +1 +failed +500 +\d+ +- +answered 500\n$/);
  const [, cursor] = /--before (\d+)/.exec(newest.stderr);
  assert.deepEqual(await json("deliveries", id, "--before", cursor, "--json"), { deliveries: [ping], next: null });

  receiver.answer = 200;
  assert.equal((await json("disable", id)).disabled_reason, "manual");
  assert.deepEqual(await json("redeliver", id, "--failed"), { queued: 1 });
  assert.deepEqual(await json("redeliver", id, ping.id), { queued: 1 });
  const rotated = await json("rotate", id, "--overlap", "0");
  assert.equal((await json("enable", id)).enabled, true);
  const resent = (await receiver.received(5)).slice(2).map((request) => receiver.verify(request, rotated.secret).type);
  assert.deepEqual(resent.toSorted(), ["endpoint.ping", "tabwire.dropped", "user.banned"]);

  assert.equal((await json("delete", id)).deleted, true);
  assert.deepEqual(await json("list", "--json"), { endpoints: [] });
});

test("--header adds a header to an endpoint's requests", async (t) => {
  const [bridge, receiver] = await Promise.all([startSender(t), Receiver.start(t)]);
  const { json } = commandLine(bridge);
  const { id } = await json("create", receiver.url, "--header", "Authorization: Basic a:b");
  await json("test", id);
  assert.equal(receiver.requests[0].headers.authorization, "Basic a:b");
});

test("a failure exits with 1 and a misuse with 2, each with its cause", async (t) => {
  const bridge = await startSender(t);
  const { url, endpoint } = await Receiver.of(t, bridge, { answer: 302 });
  const { run } = commandLine(bridge);
  for (const [words, code, cause] of [
    [["test", endpoint.id], 1, /redirects are not followed/],
    [["show", "ep_0"], 1, /no such webhook endpoint/],
    [["create", url, "--format", "pusher", "--event", "order"], 1, /needs format "envelope"/],
    [["delete", "../events"], 2, /only letters, digits/],
    [["redeliver", endpoint.id], 2, /DELIVERY/],
  ]) {
    const result = await run(...words);
    assert.equal(result.code, code, result.stderr);
    assert.match(result.stderr, cause);
  }
});
