-- A node is listed in `nodes`, with a deadline, while it has claims. So an app that nobody uses costs nothing.

local node = request.node and whole(request.node)

local function extend_deadline()
  redis.call('ZADD', key('nodes'), now_ms + NODE_TIMEOUT_MS, node)
end

local function retire(gone)
  redis.call('ZREM', key('nodes'), gone)
  redis.call('DEL', key('claims:' .. gone))
  log(TAIL, 0, '{"node_gone":' .. gone .. '}', 1)
end
