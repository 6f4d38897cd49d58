// Judges a chaos run against the bridge's promise. No IO.

/**
 * `publishers` are lists of attempts, `{channel, data, at, acknowledged, retried}`, each made after the one before had
 * its answer. `subscribers` are `{channels, log}`, whose log has events, `{channel, data}`, and gaps, `{gap: channels, at}`.
 * `gaps` says which gaps may come, and excuse a loss:
 *
 * - "none";
 * - "in place": the gap stands where the lost event belonged;
 * - "late": it stands there or later, since two primaries took writes for a moment; and it came after the event was sent.
 *
 * Gives a sentence for each breach.
 */
export function check({ publishers, subscribers, gaps }) {
  const sent = new Map(publishers.flat().map((attempt) => [attempt.data, attempt]));
  const sequences = publishers.map(acknowledgedByChannel);
  // An event that was published again after a gap has two places in the order.
  const hasOnePlace = (data) => gaps === "none" || !sent.get(data)?.retried;
  const latestOn = new Map();
  return subscribers.flatMap(({ channels, log }, index) => {
    const places = new Map(log.flatMap(({ data }, place) => (data ? [[data, place]] : [])));
    const peers = new Set(channels.flatMap((channel) => latestOn.get(channel) ?? []));
    for (const channel of channels) latestOn.set(channel, places);
    const ordered = log.filter(({ data }) => data && hasOnePlace(data));
    const expected = channels.flatMap((channel) => sequences.map((own) => [channel, own.get(channel) ?? []]));
    return [
      ...strays(log, channels, sent),
      ...expected.flatMap(([channel, sequence]) => [...losses(sequence, channel, { log, places, gaps, sent })]),
      ...[...peers].flatMap((peer) => [...disagreements(ordered, peer)]),
      ...(gaps === "none" ? log.filter(({ gap }) => gap).map(({ gap }) => `was told of a needless gap on ${gap}`) : []),
    ].map((breach) => `subscriber ${index} ${breach}`);
  });
}

/** `events` are the envelopes that a webhook endpoint got. Each of `expected` must be there, under one id. */
export function checkWebhooks(expected, events) {
  const ids = new Map(expected.map((data) => [data, new Set()]));
  for (const { id, type, data } of events) ids.get(type === "client_event" ? data.data : data.trimEnd?.())?.add(id);
  return [...ids].flatMap(([data, { size }]) => (size === 1 ? [] : `the webhook of ${data} came under ${size} ids`));
}

function acknowledgedByChannel(attempts) {
  const byChannel = new Map();
  for (const { channel, data } of attempts.filter(({ acknowledged }) => acknowledged)) {
    if (!byChannel.has(channel)) byChannel.set(channel, []);
    byChannel.get(channel).push(data);
  }
  return byChannel;
}

const hasGap = (entries, channel) => entries.some(({ gap }) => gap?.includes(channel));

/** A retry may repeat an event only if Redis lost the first, and then a gap stands between the two. */
function* strays(log, channels, sent) {
  const seenAt = new Map();
  for (const [place, { channel, data, gap }] of log.entries()) {
    if (gap) continue;
    const attempt = sent.get(data);
    if (attempt?.channel !== channel || !channels.includes(channel)) yield `got ${data}, which was not meant for it`;
    const isRepeat = seenAt.has(data);
    if (isRepeat && !(attempt?.retried && hasGap(log.slice(seenAt.get(data), place), channel)))
      yield `got ${data} twice`;
    seenAt.set(data, place);
  }
}

/** An event belongs between its publisher's neighbouring events. */
function* losses(sequence, channel, { log, places, gaps, sent }) {
  let [previous, missing] = [-1, []];
  for (const data of [...sequence, undefined]) {
    const place = data === undefined ? log.length : places.get(data);
    if (place === undefined) {
      missing.push(data);
      continue;
    }
    if (place < previous) yield `got ${data} out of order`;
    const isLater = ({ at }) => at >= sent.get(missing.at(-1)).at;
    const excuses = () => (gaps === "late" ? log.slice(previous + 1).filter(isLater) : log.slice(previous + 1, place));
    if (missing.length > 0 && !hasGap(excuses(), channel)) {
      yield `missed ${missing.length} on ${channel}, from ${missing[0]}, with no gap`;
    }
    [previous, missing] = [place, []];
  }
}

function* disagreements(log, otherPlaces) {
  const common = log.filter(({ data }) => otherPlaces.has(data));
  for (const [index, { data }] of common.slice(1).entries()) {
    const before = common[index].data;
    if (otherPlaces.get(data) < otherPlaces.get(before)) yield `got ${before} before ${data}, unlike another`;
  }
}
