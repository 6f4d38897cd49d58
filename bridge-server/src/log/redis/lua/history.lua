-- The retention rules, for the scripts that write history. history/sqlite/write.rs keeps the same rules.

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
  end
  if second then
    redis.call('XTRIM', events, 'MINID', second[1])
    redis.call('ZADD', key('oldest'), second[2][2], channel)
  else
    redis.call('DEL', events)
    redis.call('ZREM', key('oldest'), channel)
    redis.call('ZADD', key('idle'), whole(now_us), channel)
  end
end

local function uncache(channel)
  state.cache_bytes = state.cache_bytes - (redis.call('HGET', key('cache:' .. channel), 'size') or 0)
  redis.call('DEL', key('cache:' .. channel))
  redis.call('ZREM', key('cached'), channel)
end
