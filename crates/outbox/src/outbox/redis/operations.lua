-- The methods of the Outbox trait. Those of `on_queue` are given the queue that their arguments name.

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

function app.probe()
  call('SET', prefix .. 'probe', '', 'PX', 1000)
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
  announce({ args.id })
  return 1
end

function app.survey()
  local work = {}
  for index, id in ipairs(args.queues) do
    local queue = queue_of(id)
    work[index] = queue and { count(queue.state, 'backlog'), next_from(queue, '-inf') } or { 0, false }
  end
  return work
end

-- False if the publish with this sequence was taken before.
local function is_first(sequence)
  local key = prefix .. 'once'
  local added = call('ZADD', key, 'NX', sequence, sequence)
  call('ZREMRANGEBYSCORE', key, '-inf', (now - limits.once_window) * 1000)
  call('PEXPIRE', key, limits.once_window)
  return added == 1
end

function app.enqueue()
  local queues, changed, refused = {}, {}, {}
  for _, group in ipairs(args.groups) do
    for _, entry in ipairs((group.once == cjson.null or is_first(group.once)) and group.entries or {}) do
      if queues[entry.queue] == nil then
        queues[entry.queue] = queue_of(entry.queue) or false
        table.insert(changed, entry.queue)
      end
      if queues[entry.queue] and not take(queues[entry.queue], entry) then table.insert(refused, entry.queue) end
    end
  end
  announce(changed)
  return refused
end

function on_queue.replace(queue)
  if not discard(queue, args.id) then return end
  for _, entry in ipairs(args.entries) do append(queue, entry) end
  call('HINCRBY', queue.state, 'backlog', #args.entries)
end

function on_queue.remove(queue)
  for _, part in ipairs(PARTS) do call('UNLINK', queue[part]) end
  announce({ queue.id })
  return call('HDEL', prefix .. 'endpoints', queue.id)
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
  return { deliveries, next_from(queue, now + 1) }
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
  announce({ queue.id })
  return redeliver(queue, args.id)
end

function on_queue.redeliver_failed(queue)
  local queued = 0
  for _, id in ipairs(call('ZRANGEBYSCORE', queue.failed, '-inf', now, 'LIMIT', 0, limits.chunk)) do
    if redeliver(queue, id) ~= 'queued' then break end
    queued = queued + 1
  end
  announce({ queue.id })
  return queued
end

function on_queue.prune(queue)
  local deleted = prune_log(queue)
    + prune_deliveries(queue, 'delivered', args.entries)
    + prune_deliveries(queue, 'failed', args.failed)
  return deleted >= limits.chunk and 1 or 0
end
