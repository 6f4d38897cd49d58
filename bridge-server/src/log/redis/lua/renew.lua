-- Once a second: renews this node's leases, retires dead nodes, and expires old history.
-- ARGV: epoch, node, whether to retire others (1 or 0), history.seconds, the cache's seconds.
-- Returns whether this node leads.

check_epoch()
local node, EXPIRY_BATCH = ARGV[2], 2000

redis.call('ZADD', key('nodes'), now_ms + LEASE_MS, node)
if ARGV[3] == '1' then
  for _, dead in ipairs(redis.call('ZRANGEBYSCORE', key('nodes'), '-inf', now_ms)) do retire(dead) end
end
local leads = (redis.call('GET', key('leader')) or node) == node
if leads then redis.call('SET', key('leader'), node, 'PX', LEASE_MS) end

-- The tail is only for nodes that are a moment behind, so a record stays on it for one minute or two.
if now_ms > state.marked_at + 60000 then
  redis.call('XTRIM', key('tail'), 'MINID', whole(state.mark + 1))
  state.mark, state.marked_at = state.position, now_ms
end

local function expire(set, seconds, drop)
  for _ = 1, EXPIRY_BATCH do
    local channel, since = lowest(set)
    if not channel or since > now_us - seconds * 1000000 then return end
    drop(channel)
  end
end

expire('oldest', ARGV[4], trim)
expire('cached', ARGV[5], uncache)
-- An empty channel keeps its own mark for as long again, so that the floor stays behind every live cursor.
expire('idle', ARGV[4], function(channel)
  state.floor = math.max(state.floor, tonumber(redis.call('HGET', key('trimmed'), channel)) or 0)
  redis.call('HDEL', key('trimmed'), channel)
  redis.call('ZREM', key('idle'), channel)
end)

save()
return leads
