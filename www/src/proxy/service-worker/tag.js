// Adds the page script's tag to a page, as `proxy/src/rewrite` does. One test holds the two to the same results.
import { covers, every, FOR_REQUESTS, FOR_SCRIPTS, FOR_WORKERS, isStrict } from "../policy.js";

/** It names no version, so that the app's worker does not change whenever the page script does. */
const SCRIPT_PATH = "/_tabwire/tabwire.js";

/** What the page script needs to know of a policy. */
const COPIED = [...FOR_WORKERS, ...FOR_REQUESTS, "trusted-types", "require-trusted-types-for"];

/** What may stand before the tag: the doctype, comments, `<html>`, `<head>` and the declaration of the encoding. */
const PRELUDE =
  /^(?:[\s\xef\xbb\xbf]|<!--.*?-->|<(?:!doctype|html|\/?head|meta(?=[^>]*(?:\scharset|content-type)))(?=[\s>])(?:"[^"]*"|'[^']*'|[^'">])*>)*/is;

/** A page whose prelude is longer is left as it is. */
const PRELUDE_BYTES = 64 << 10;

/**
 * The tag for a page with these headers, unless its policies would block the tag or report it.
 * @param {Headers} headers
 */
export function tagFor(headers) {
  /** @param {string} name */
  const both = (name) => [headers.get(name), headers.get(`${name}-report-only`)].filter(Boolean).join();
  const policies = both("content-security-policy");
  const url = new URL(SCRIPT_PATH, location.origin);
  /** @type {string | undefined} */
  let nonce;
  every(policies, FOR_SCRIPTS, (sources) => !(nonce = /'nonce-([\w+/=-]+)'/.exec(sources.join(" "))?.[1]));
  const admits = (/** @type {string[]} */ sources) =>
    sources.includes(`'nonce-${nonce}'`) || (!isStrict(sources) && sources.some((source) => covers(source, url)));
  const mayRun = every(policies, ["sandbox"], (flags) => flags.includes("allow-scripts"));
  if (!mayRun || !every(policies, FOR_SCRIPTS, admits) || both("integrity-policy")) return undefined;

  const policy = policies.split(",").map(summary).filter(Boolean).join();
  const escaped = policy.replaceAll("&", "&amp;").replaceAll('"', "&quot;").replaceAll("<", "&lt;");
  const attributes = (nonce ? ` nonce="${nonce}"` : "") + (policy ? ` data-policy="${escaped}"` : "");
  return `<script src="${SCRIPT_PATH}"${attributes}></script>`;
}

/** @param {string} policy */
function summary(policy) {
  const directives = policy.split(";").map((directive) => directive.trim().split(/\s+/));
  const copied = directives.filter(([name]) => COPIED.includes(name.toLowerCase()));
  return copied.map((words) => words.filter((word) => !/^'(nonce|sha\d+)-/i.test(word)).join(" ")).join(";");
}

/**
 * Puts the tag ahead of the page's own scripts, unless the page has it already.
 * @param {string} tag
 * @returns {TransformStream<Uint8Array, Uint8Array>}
 */
export function injector(tag) {
  /**
   * The page's start, until the place is found.
   * @type {Uint8Array | undefined}
   */
  let held = new Uint8Array();
  return new TransformStream({
    transform(chunk, output) {
      if (!held) return output.enqueue(chunk);
      const start = new Uint8Array(held.length + chunk.length);
      start.set(held);
      start.set(chunk, held.length);
      const text = new TextDecoder("latin1").decode(start.subarray(0, PRELUDE_BYTES));
      const place = PRELUDE.exec(text)?.[0].length ?? 0;
      const next = /^(?:<[a-z](?:"[^"]*"|'[^']*'|[^'">])*>|[^<])/i.exec(text.slice(place))?.[0];
      held = next || start.length >= PRELUDE_BYTES ? undefined : start;
      if (held) return;
      const isWanted = next?.startsWith("<") && !next.includes(SCRIPT_PATH);
      const parts = isWanted ? [start.slice(0, place), new TextEncoder().encode(tag), start.slice(place)] : [start];
      for (const part of parts) if (part.length > 0) output.enqueue(part);
    },
    flush: (output) => void (held?.length && output.enqueue(held)),
  });
}
