-- Gives each item its seq, stores it, and puts it on the tail.
-- ARGV: epoch, history.events, history.bytes; then per item: channel, kind (event, cached or gap), size, JSON.
-- Returns the tail's position and the items' stamps.

check_epoch()
local max_events, max_bytes = tonumber(ARGV[2]), tonumber(ARGV[3])
local stamps = {}

for index = 4, #ARGV, 4 do
  local channel, kind, size, json = unpack(ARGV, index, index + 3)
  local events = key('events:' .. channel)
  state.seq = state.seq + 1
  log(state.seq, json)
  stamps[#stamps + 1] = state.stamp
  local seq, stamp = whole(state.seq), whole(state.stamp)

  if kind == 'gap' then
    mark_trimmed(channel, state.seq)
    uncache(channel)
    if redis.call('EXISTS', events) == 0 then redis.call('ZADD', key('idle'), stamp, channel) end
  else
    redis.call('XADD', events, seq .. '-0', 'stamp', stamp, 'size', size, 'json', json)
    state.bytes = state.bytes + size
    if redis.call('ZADD', key('oldest'), 'NX', stamp, channel) == 1 then
      redis.call('ZREM', key('idle'), channel)
      mark_trimmed(channel, 0)
    end
    for _ = max_events + 1, redis.call('XLEN', events) do trim(channel) end
    while state.bytes > max_bytes and lowest('oldest') do trim((lowest('oldest'))) end
  end

  if kind == 'cached' then
    uncache(channel)
    redis.call('HSET', key('cache:' .. channel), 'seq', seq, 'stamp', stamp, 'size', size, 'json', json)
    redis.call('ZADD', key('cached'), stamp, channel)
    state.cache_bytes = state.cache_bytes + size
    while state.cache_bytes > max_bytes and lowest('cached') do uncache((lowest('cached'))) end
  end
end

save()
return { state.position, stamps }
