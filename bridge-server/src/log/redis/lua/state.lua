-- The start of every script: one app's keys, its counters and its two streams. docs/cluster.md lists the keys.
-- KEYS[1] is the app's prefix, whose braces keep all of its keys in one slot. ARGV[1] is the request, in JSON.

local FORMAT = 3
local NODE_TIMEOUT_MS = 12000
-- How many of the records that take access away are kept for a node that skips them, and for how long.
local TERMINATIONS, TERMINATION_MS = 10000, 3600 * 1000

local request = cjson.decode(ARGV[1])

local function key(name) return KEYS[1] .. name end

-- Lua would write a number of 15 digits or more with an exponent.
local function whole(number) return string.format('%d', number) end

local time = redis.call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now_ms = math.floor(now_us / 1000)

local FIELDS = {
  'format', 'epoch', 'epoch_at', 'overlap_ends_at', 'lost_from', 'seq', 'stamp', 'floor', 'bytes', 'cache_bytes',
  'position', 'mark', 'marked_at', 'marked_bytes',
  'census_position', 'census_mark', 'census_marked_at', 'census_marked_bytes',
}
local state, saved = {}, {}
for index, value in ipairs(redis.call('HMGET', key('state'), unpack(FIELDS))) do
  local name = FIELDS[index]
  state[name] = tonumber(value) or 0
  saved[name] = state[name]
end

-- Stores what has changed, and wakes the other nodes if there is something for them to read.
local function save()
  local changes = {}
  for _, name in ipairs(FIELDS) do
    if state[name] ~= saved[name] then
      changes[#changes + 1] = name
      changes[#changes + 1] = whole(state[name])
    end
  end
  if #changes > 0 then redis.call('HSET', key('state'), unpack(changes)) end
  if state.epoch ~= saved.epoch then
    redis.call('PUBLISH', key('changed'), 'epoch')
  elseif state.stamp ~= saved.stamp then
    redis.call('PUBLISH', key('changed'), whole(state.stamp))
  end
end

local function check_epoch()
  if state.format ~= FORMAT or state.epoch ~= request.epoch then
    error(redis.error_reply('REPLACED the history in Redis was replaced'))
  end
end

-- For a moment after a failover the old primary may still take writes, from a node that has not heard of the new one
-- and may never get here. So the epoch changes once more when that overlap has ended.
local function overlap_has_ended() return state.overlap_ends_at > 0 and now_ms >= state.overlap_ends_at end

-- Events and signals go on the tail, and claims on the census stream, so that a storm of subscriptions cannot push
-- events out. Stamps put the two in one order. Each table names the stream's fields in `state`.
local TAIL = { key = key('tail'), position = 'position', mark = 'mark', at = 'marked_at', bytes = 'marked_bytes' }
local CENSUS = {
  key = key('census'), position = 'census_position', mark = 'census_mark', at = 'census_marked_at',
  bytes = 'census_marked_bytes',
}
local ENTRY_OVERHEAD = 32

local function next_stamp() return math.max(state.stamp + 1, now_us) end

-- Adds an entry of `count` records, which take a stamp each. Returns the first stamp. `seq` is that of the first
-- record, or 0 for signals.
local function log(stream, seq, json, count)
  local stamp = next_stamp()
  state.stamp = stamp + count - 1
  state[stream.position] = state[stream.position] + 1
  state[stream.bytes] = state[stream.bytes] + #json + ENTRY_OVERHEAD
  redis.call('XADD', stream.key, whole(state[stream.position]) .. '-0', 'stamp', whole(stamp), 'seq', whole(seq),
    'json', json)
  return stamp
end

-- Whether a node that has read a stream up to `position` can go on from there.
local function can_follow(stream, position)
  if position >= state[stream.position] then return position == state[stream.position] end
  local following = whole(position + 1) .. '-0'
  return #redis.call('XRANGE', stream.key, following, following) > 0
end
