-- The methods of the Store trait.

local CHORES = prefix .. 'chores'

function app.probe()
  call('SET', prefix .. 'probe', '', 'PX', 1000)
end

function app.endpoints()
  return { totals().edits, totals().restored_at, call('HVALS', ENDPOINTS) }
end

local function write_endpoint(id, definition)
  call('SET', prefix .. 'format', limits.format)
  call('HSET', ENDPOINTS, id, definition)
  totals().edits = totals().edits + 1
  announce({ id })
end

function app.save()
  local stored = call('HGET', ENDPOINTS, args.id)
  if stored == args.definition then return 1 end
  if args.revision ~= (stored and cjson.decode(stored).revision or 0) + 1 then return 0 end
  if not stored and call('HLEN', ENDPOINTS) >= limits.max_endpoints then return 0 end
  write_endpoint(args.id, args.definition)
  return 1
end

-- Takes a node's backup, unless another node has been quicker. An endpoint that was created since stays.
function app.restore()
  if totals().edits >= args.edits then return end
  local is_kept = {}
  for _, definition in ipairs(args.definitions) do
    local endpoint = cjson.decode(definition)
    local stored = call('HGET', ENDPOINTS, endpoint.id)
    is_kept[endpoint.id] = true
    if not stored or cjson.decode(stored).revision < endpoint.revision then write_endpoint(endpoint.id, definition) end
    if not stored then
      -- Its backlog is gone too, and nothing says how far back that went.
      miss(queue_named(endpoint.id), { first = 0, last = now, counts = { failover = 0 } })
      totals().restored_at = now
    end
  end
  for _, definition in ipairs(call('HVALS', ENDPOINTS)) do
    local endpoint = cjson.decode(definition)
    if not is_kept[endpoint.id] and endpoint.created_at < args.read_at then on_queue.remove(queue_named(endpoint.id)) end
  end
  totals().edits = math.max(totals().edits, args.edits)
end

function app.survey()
  local work = {}
  for index, id in ipairs(args.queues) do
    local queue = queue_of(id)
    work[index] = { 0, false, false, false }
    if queue then
      local state = queue.state
      work[index] = { backlog_of(queue), next_from(queue, '-inf'), state.health or false, state.missed or false }
    end
  end
  return { used(), work }
end

-- Gives the queues that changed, the queue of each route that was refused, and the receipts that it wrote.
function app.enqueue()
  local queues, is_changed, changed, refused, entered = {}, {}, {}, {}, {}
  local function offer(entry, route, event)
    if queues[route.queue] == nil then queues[route.queue] = queue_of(route.queue) end
    local queue = queues[route.queue]
    if not queue then return end
    -- A disabled endpoint's first miss is news, and its later ones are not.
    if not is_changed[queue.id] and (route.handling ~= 'withheld' or not queue.state.missed) then
      is_changed[queue.id] = true
      table.insert(changed, queue.id)
    end
    if not take(queue, entry, route, event) then table.insert(refused, queue.id) end
    if route.handling ~= 'unwanted' and not queue.is_push then entered[queue.id] = (entered[queue.id] or 0) + 1 end
  end

  for _, entry in ipairs(args.entries) do
    if not is_repeat(entry) then
      add_event(entry.event, function(event)
        for _, route in ipairs(entry.routes) do offer(entry, route, event) end
      end)
    end
  end
  announce(changed)

  local key, receipts = prefix .. 'receipts:' .. args.receipts, {}
  for id, count in pairs(entered) do
    call('HINCRBY', key, id, count)
    table.insert(receipts, { id, count })
  end
  call('PEXPIRE', key, limits.receipts_lifetime)
  return { changed, refused, receipts }
end

-- Every endpoint is told of a loss once. Each node adds the events that it entered and whose receipts are gone.
function app.lost()
  local key, is_news, changed = prefix .. 'receipts:' .. args.receipts, args['until'] > totals().lost_until, {}
  totals().lost_until = math.max(totals().lost_until, args['until'])
  for _, id in ipairs(call('HKEYS', ENDPOINTS)) do
    local count = math.max((args.entered[id] or 0) - (tonumber(call('HGET', key, id)) or 0), 0)
    if count > 0 then call('HINCRBY', key, id, count) end
    if is_news or count > 0 then
      miss(queue_named(id), { first = args.from, last = args['until'], counts = { failover = count } })
      table.insert(changed, id)
    end
  end
  call('PEXPIRE', key, limits.receipts_lifetime)
  announce(changed)
end

function on_queue.miss(queue)
  miss(queue, args.missed)
  announce({ queue.id })
end

function on_queue.tell_missed(queue)
  if not queue.state.missed then return end
  args.notice.routes[1].note = queue.state.missed
  queue.state.missed = nil
  force(queue, args.notice)
  announce({ queue.id })
end

function on_queue.replace(queue)
  local parcel = find(queue, args.id)
  if not parcel then return end
  if #args.entries > 0 and not has_room(queue, 'authorized') then
    call('ZADD', queue.pending, now + limits.wait_for_room, args.id)
    return
  end
  delete(queue, parcel, 'pending')
  for _, entry in ipairs(args.entries) do force(queue, entry) end
end

-- What the endpoint held is deleted as a chore.
function on_queue.remove(queue)
  call('SADD', CHORES, 'remove ' .. queue.id)
  totals().edits = totals().edits + 1
  announce({ queue.id })
  return call('HDEL', ENDPOINTS, queue.id)
end

function on_queue.status(queue)
  return { backlog_of(queue), call('ZCARD', queue.failed), queue.state.dropped, queue.state.health or false }
end

function on_queue.due(queue)
  send_departures(queue, limits.chunk)
  local busy, deliveries = {}, {}
  for _, id in ipairs(args.busy) do busy[id] = true end
  for _, id in ipairs(call('ZRANGEBYSCORE', queue.pending, '-inf', now, 'LIMIT', 0, args.limit + #args.busy)) do
    if not busy[id] and #deliveries < args.limit then
      local parcel = find(queue, id)
      table.insert(deliveries, { id, parcel.attempts, read_events(parcel.events), parcel.note })
      if id == queue.state.open_batch then queue.state.open_batch = nil end
    end
  end
  return { deliveries, next_from(queue, now + 1) }
end

function on_queue.settle(queue)
  for _, attempt in ipairs(args.attempts) do settle(queue, attempt) end
  if args.health ~= cjson.null then queue.state.health = args.health end
  trim(queue, 'delivered', 0)
  trim(queue, 'failed', 0)
  append_to_log(log_of(queue), args.attempts)
end

function on_queue.archive(queue)
  local attempt = args.attempts[1]
  add_event(args.event, function(event)
    local parcel = new_parcel(event, attempt, 'authorized')
    count_parcel(queue, parcel, 'delivered', 1)
    write(queue, parcel, 'delivered', attempt.time)
  end)
  on_queue.settle(queue)
end

function on_queue.log(queue)
  local page = {}
  local lines = call('ZREVRANGEBYSCORE', log_of(queue).key, '(' .. args.before, '-inf', 'LIMIT', 0, args.limit)
  for index, line in ipairs(lines) do
    local position, json = line:match('^(%d+) %d+ (.*)')
    page[index] = { tonumber(position), json }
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
  local deleted = trim_log(log_of(queue), args.entries, args.since)
  for state, keep in pairs({ delivered = args.entries, failed = args.failed }) do
    local expired = call('ZCOUNT', queue[state], '-inf', args.since - 1)
    deleted = deleted + trim(queue, state, math.max(call('ZCARD', queue[state]) - keep, expired))
  end
  return deleted >= limits.chunk and 1 or 0
end

