-- The start of every script: one app's keys and its log. docs/architecture.md lists the keys of format 1.
-- KEYS[1] is the app's prefix, whose braces keep all of its keys in one slot.

local FORMAT = 1
local TAIL_LENGTH = 10000
local LEASE_MS = 12000

local function key(name) return KEYS[1] .. name end

-- Lua would write a number of 15 digits or more with an exponent.
local function whole(number) return string.format('%.0f', number) end

local time = redis.call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now_ms = math.floor(now_us / 1000)

local FIELDS = { 'format', 'epoch', 'seq', 'position', 'stamp', 'floor', 'bytes', 'cache_bytes', 'mark', 'marked_at' }
local state = {}
for index, value in ipairs(redis.call('HMGET', key('state'), unpack(FIELDS))) do
  state[FIELDS[index]] = tonumber(value) or 0
end

local function save()
  local fields = {}
  for _, name in ipairs(FIELDS) do
    fields[#fields + 1] = name
    fields[#fields + 1] = whole(state[name])
  end
  redis.call('HSET', key('state'), unpack(fields))
end

-- Every script but join.lua takes the epoch that its node joined as ARGV[1].
local function check_epoch()
  if state.format ~= FORMAT or state.epoch ~= tonumber(ARGV[1]) then
    error(redis.error_reply('TABWIRE the history in Redis was replaced'))
  end
end

-- Appends to the tail that every node follows. A signal has seq 0.
local function log(seq, json)
  state.position = state.position + 1
  state.stamp = math.max(state.stamp + 1, now_us)
  redis.call('XADD', key('tail'), 'MAXLEN', '~', TAIL_LENGTH, whole(state.position) .. '-0',
    'stamp', whole(state.stamp), 'seq', whole(seq), 'json', json)
end

local function retire(node)
  redis.call('ZREM', key('nodes'), node)
  redis.call('DEL', key('claims:' .. node))
  if redis.call('GET', key('leader')) == node then redis.call('DEL', key('leader')) end
  log(0, '{"node_gone":' .. node .. '}')
end
