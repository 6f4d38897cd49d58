-- Leases. A node holds one while it has claims or wants to lead, so an app that nobody uses costs nothing.

local node = request.node and whole(request.node)

local function renew_lease()
  redis.call('ZADD', key('nodes'), now_ms + LEASE_MS, node)
  if state.format < FORMAT then redis.call('SADD', key('upgraded'), node) end
end

local function retire(gone)
  redis.call('ZREM', key('nodes'), gone)
  redis.call('DEL', key('claims:' .. gone))
  if redis.call('GET', key('leader')) == gone then redis.call('DEL', key('leader')) end
  log(TAIL, 0, '{"node_gone":' .. gone .. '}', 1)
end

-- Format 1 is kept for as long as a node that knows no other holds a lease. Such nodes always hold one.
local function upgrade_format()
  if state.format == FORMAT then return end
  for _, other in ipairs(redis.call('ZRANGE', key('nodes'), 0, -1)) do
    if redis.call('SISMEMBER', key('upgraded'), other) == 0 then return end
  end
  redis.call('DEL', key('upgraded'))
  state.format = FORMAT
end
