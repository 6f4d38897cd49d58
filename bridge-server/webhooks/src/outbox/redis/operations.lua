-- The methods of the Outbox trait. This file runs after queue.lua, as one script; ARGV[1] names the method.

local app, on_queue = {}, {}

function app.hold_lease()
  local holder = call('GET', prefix .. 'lease')
  if holder and holder ~= args.node then return 0 end
  call('SET', prefix .. 'lease', args.node, 'PX', limits.lease)
  return 1
end

function app.release_lease()
  if call('GET', prefix .. 'lease') == args.node then call('DEL', prefix .. 'lease') end
end

function app.endpoints()
  return call('HVALS', prefix .. 'endpoints')
end

function app.save()
  local stored = call('HGET', prefix .. 'endpoints', args.id)
  if stored == args.definition then return 1 end
  if args.revision ~= (stored and cjson.decode(stored).revision or 0) + 1 then return 0 end
  if not stored and call('HLEN', prefix .. 'endpoints') >= limits.max_endpoints then return 0 end
  call('SET', prefix .. 'format', limits.format)
  call('HSET', prefix .. 'endpoints', args.id, args.definition)
  return 1
end

function app.enqueue()
  local queues, refused = {}, {}
  for _, entry in ipairs(args.entries) do
    local queue = queues[entry.endpoint] or queue_of(entry.endpoint)
    queues[entry.endpoint] = queue
    if queue and not take(queue, entry) then table.insert(refused, entry.endpoint) end
  end
  return refused
end

function on_queue.remove(queue)
  for _, part in ipairs(PARTS) do call('UNLINK', queue[part]) end
  return call('HDEL', prefix .. 'endpoints', args.endpoint)
end

function on_queue.status(queue)
  local state = queue.state
  return { count(state, 'backlog'), call('ZCARD', queue.failed), count(state, 'dropped'), call('HGET', state, 'health') }
end

function on_queue.due(queue)
  for _, subject in ipairs(call('ZRANGEBYSCORE', queue.departing, '-inf', now, 'LIMIT', 0, limits.chunk)) do
    end_wait(queue, subject, true)
  end

  local busy, deliveries = {}, {}
  for _, id in ipairs(args.busy) do busy[id] = true end
  for _, id in ipairs(call('ZRANGEBYSCORE', queue.pending, '-inf', now, 'LIMIT', 0, args.limit + #args.busy)) do
    if not busy[id] and #deliveries < args.limit then
      table.insert(deliveries, { id, count(queue.attempts, id), call('HGET', queue.events, id) })
      if id == call('HGET', queue.state, 'open_batch') then call('HDEL', queue.state, 'open_batch') end
    end
  end

  local delivery = tonumber(call('ZRANGEBYSCORE', queue.pending, now + 1, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2])
  local departure = tonumber(call('ZRANGE', queue.departing, 0, 0, 'WITHSCORES')[2])
  return { deliveries, delivery and departure and math.min(delivery, departure) or delivery or departure or false }
end

function on_queue.settle(queue)
  for _, attempt in ipairs(args.attempts) do settle(queue, attempt) end
  if args.health ~= cjson.null then call('HSET', queue.state, 'health', args.health) end
end

function on_queue.archive(queue)
  insert(queue, args.attempt.id, 'delivered', args.attempt.time, args.events, args.size)
  settle(queue, args.attempt)
end

function on_queue.log(queue)
  local page = {}
  for _, line in ipairs(call('ZREVRANGEBYSCORE', queue.log, '(' .. args.before, '-inf', 'LIMIT', 0, args.limit)) do
    local position, json = line:match('^(%d+) %d+ (.*)')
    table.insert(page, { tonumber(position), json })
  end
  return page
end

function on_queue.redeliver(queue)
  return redeliver(queue, args.id)
end

function on_queue.redeliver_failed(queue)
  local queued = 0
  for _, id in ipairs(call('ZRANGEBYSCORE', queue.failed, '-inf', now, 'LIMIT', 0, limits.chunk)) do
    if redeliver(queue, id) ~= 'queued' then break end
    queued = queued + 1
  end
  return queued
end

function on_queue.prune(queue)
  local deleted = prune_log(queue)
    + prune_deliveries(queue, 'delivered', args.entries)
    + prune_deliveries(queue, 'failed', args.failed)
  return deleted >= limits.chunk and 1 or 0
end

-- Checked on every call, because a newer node may join at any time.
local format = tonumber(call('GET', prefix .. 'format'))
if format and format > limits.format then return redis.error_reply('NEWERFORMAT ' .. format) end

if app[ARGV[1]] then return app[ARGV[1]]() end
local queue = queue_of(args.endpoint)
return queue and on_queue[ARGV[1]](queue)
