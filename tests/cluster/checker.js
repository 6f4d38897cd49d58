// Judges a chaos run against the bridge's promise. No IO.

/**
 * `publishers` are lists of attempts, `{channel, data, acknowledged}`, each made after the one before had its answer.
 * `subscribers` are `{channels, log}`, where a log holds events, `{channel, data}`, and gaps, `{gap: channels}`.
 * Gives a sentence for each breach.
 */
export function check({ publishers, subscribers, gapsAllowed }) {
  const sent = new Map(publishers.flat().map(({ data, channel }) => [data, channel]));
  const places = subscribers.map(({ log }) => new Map(log.flatMap(({ data }, place) => (data ? [[data, place]] : []))));
  return subscribers.flatMap(({ channels, log }, index) =>
    [
      ...strays(log, channels, sent),
      ...publishers.flatMap((attempts) => channels.flatMap((name) => [...losses(attempts, name, log, places[index])])),
      ...places.slice(0, index).flatMap((other) => [...disagreements(log, other)]),
      ...(gapsAllowed ? [] : log.filter(({ gap }) => gap).map(({ gap }) => `was told of a needless gap on ${gap}`)),
    ].map((breach) => `subscriber ${index} ${breach}`),
  );
}

function* strays(log, channels, sent) {
  const seen = new Set();
  for (const { channel, data } of log.filter(({ gap }) => !gap)) {
    if (sent.get(data) !== channel || !channels.includes(channel)) yield `got ${data}, which was not meant for it`;
    if (seen.has(data)) yield `got ${data} twice`;
    seen.add(data);
  }
}

/** A gap excuses a missing event only where that event belonged: between its publisher's neighbouring events. */
function* losses(attempts, channel, log, places) {
  const own = attempts.filter((attempt) => attempt.acknowledged && attempt.channel === channel);
  let [previous, missing] = [-1, []];
  for (const { data } of [...own, {}]) {
    const place = data === undefined ? log.length : places.get(data);
    if (place === undefined) {
      missing.push(data);
      continue;
    }
    if (place < previous) yield `got ${data} out of order`;
    if (missing.length > 0 && !log.slice(previous + 1, place).some(({ gap }) => gap?.includes(channel))) {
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
