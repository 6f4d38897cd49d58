-- How things leave the history. The SQLite log keeps the same rules.
-- Each of these sorted sets orders its members by age, on Redis's clock: `oldest` (channels, by their oldest event),
-- `idle` (channels that have none), `cached`, and `key_ages`.

local retention = request.retention

-- A time later than this was written by a clock that was ahead.
local plausible_us = now_us + 60 * 1000000

local function lowest(set)
  local first = redis.call('ZRANGE', key(set), 0, 0, 'WITHSCORES')
  return first[1], tonumber(first[2])
end

local function mark_trimmed(channel, seq)
  local trimmed = tonumber(redis.call('HGET', key('trimmed'), channel)) or state.floor
  redis.call('HSET', key('trimmed'), channel, whole(math.max(trimmed, seq)))
end

-- Drops a channel's oldest event.
local function trim(channel)
  local events = key('events:' .. channel)
  local first, second = unpack(redis.call('XRANGE', events, '-', '+', 'COUNT', 2))
  if first then
    mark_trimmed(channel, tonumber(string.match(first[1], '%d+')))
    state.bytes = state.bytes - first[2][4]
  else
    -- Somebody deleted the key, so any of its events may be lost.
    mark_trimmed(channel, state.seq)
  end
  if second then
    redis.call('XTRIM', events, 'MINID', second[1])
    local stored_at = second[2][2]
    if tonumber(stored_at) < plausible_us then redis.call('ZADD', key('oldest'), stored_at, channel) end
  else
    redis.call('DEL', events)
    redis.call('ZREM', key('oldest'), channel)
    redis.call('ZADD', key('idle'), whole(now_us), channel)
  end
end

-- Forgets an empty channel. What it lost is then known only through the floor, which all such channels share.
local function forget_channel(channel)
  state.floor = math.max(state.floor, tonumber(redis.call('HGET', key('trimmed'), channel)) or 0)
  redis.call('HDEL', key('trimmed'), channel)
  redis.call('ZREM', key('idle'), channel)
end

local function uncache(channel)
  state.cache_bytes = state.cache_bytes - (redis.call('HGET', key('cache:' .. channel), 'size') or 0)
  redis.call('DEL', key('cache:' .. channel))
  redis.call('ZREM', key('cached'), channel)
end

local function forget_key(idempotency_key)
  redis.call('HDEL', key('keys'), idempotency_key)
  redis.call('ZREM', key('key_ages'), idempotency_key)
end

local function members(set) return redis.call('ZCARD', key(set)) end

-- What Redis spends on a channel of each set beyond its events. A stream takes 4 KB however little it holds.
local CHANNEL_BYTES = { oldest = 4096, idle = 256, cached = 256 }

local function channel_bytes(set) return math.max(members(set) - retention.free_channels, 0) * CHANNEL_BYTES[set] end

local function drop_oldest(set, drop)
  local member = lowest(set)
  if member then drop(member) end
  return member
end

local function enforce_bounds()
  -- Empty channels can take a quarter of the budget from events.
  local most_idle = math.max(retention.bytes / 4 / CHANNEL_BYTES.idle, retention.free_channels)
  while state.bytes + channel_bytes('oldest') + channel_bytes('idle') > retention.bytes do
    if members('idle') > most_idle then
      drop_oldest('idle', forget_channel)
    elseif not drop_oldest('oldest', trim) then
      break
    end
  end
  while state.cache_bytes + channel_bytes('cached') > retention.bytes and drop_oldest('cached', uncache) do end
  while members('key_ages') > retention.keys do drop_oldest('key_ages', forget_key) end
end

-- A stream keeps what came since its last mark but one. Returns in how many ms it has more to drop, if ever.
local function trim_stream(stream)
  local age = math.abs(now_ms - state[stream.at])
  if age >= retention.tail_ms or state[stream.bytes] >= retention.tail_bytes then
    redis.call('XTRIM', stream.key, 'MINID', whole(state[stream.mark] + 1))
    state[stream.mark], state[stream.at], state[stream.bytes] = state[stream.position], now_ms, 0
    age = 0
  end
  return redis.call('XLEN', stream.key) > 0 and retention.tail_ms - age or nil
end
