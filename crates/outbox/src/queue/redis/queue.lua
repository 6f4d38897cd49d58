-- One queue. sqlite/queue.rs follows the same rules.
--
-- A parcel is some events' places in a queue: a delivery, or a departure that waits. Its `bytes` count the whole of
-- its events, though other queues may share them.

local function encode_parcel(parcel)
  return cjson.encode({ parcel.attempts, parcel.published, parcel.bytes, parcel.events, parcel.note })
end

local function decode_parcel(id, text)
  local attempts, published, bytes, events, note = unpack(cjson.decode(text))
  return { id = id, attempts = attempts, published = published, bytes = bytes, events = events, note = note or false }
end

-- Makes it a holder of the event.
local function new_parcel(event, route, source)
  event.holders = event.holders + 1
  return {
    id = route.id, attempts = 0, published = source == 'published', events = event.id, note = route.note or false,
    bytes = #event.text + #(route.note or '') + limits.place_bytes, batched = route.handling == 'batched',
  }
end

local function size_of(parcel)
  return select(2, parcel.events:gsub('%d+', ''))
end

local function backlog_of(queue)
  return queue.state.published + queue.state.observed
end

-- Counts a parcel in with a `sign` of 1, or out with -1.
local function count_parcel(queue, parcel, state, sign)
  local size, pile = size_of(parcel), state
  charge(sign * (size * limits.place_bytes + #(parcel.note or '')))
  if state == 'pending' then
    pile = parcel.published and 'published' or 'observed'
    queue.state[pile] = queue.state[pile] + sign * size
  end
  queue.state[pile .. '_bytes'] = queue.state[pile .. '_bytes'] + sign * parcel.bytes
end

local function has_room(queue, source)
  local state = queue.state
  if source == 'published' then return state.published < limits.max_backlog and state.published_bytes < room() end
  if source == 'authorized' then return state.observed < 2 * limits.max_backlog and state.observed_bytes < room() / 2 end
  return state.observed < limits.max_backlog and state.observed_bytes < room() / 4
end

local function find(queue, id)
  local text = call('HGET', queue.deliveries, id)
  return text and decode_parcel(id, text)
end

local function state_in(queue, id)
  for _, state in ipairs({ 'pending', 'failed', 'delivered' }) do
    if call('ZSCORE', queue[state], id) then return state end
  end
end

local function write(queue, parcel, state, time)
  call('HSET', queue.deliveries, parcel.id, encode_parcel(parcel))
  call('ZADD', queue[state], time, parcel.id)
end

-- Takes a delivery out of its state, for the caller to put in another.
local function lift(queue, parcel, state)
  call('ZREM', queue[state], parcel.id)
  count_parcel(queue, parcel, state, -1)
end

local function delete(queue, parcel, state)
  lift(queue, parcel, state)
  call('HDEL', queue.deliveries, parcel.id)
  release_events(parcel.events)
end

local function hasten(queue, id)
  call('ZADD', queue.pending, 'XX', 'LT', now, id)
end

-- Makes a delivery of a parcel that is counted already, or adds it to the open batch.
local function append(queue, parcel)
  if not parcel.batched then return write(queue, parcel, 'pending', now) end
  local batch = queue.state.open_batch and find(queue, queue.state.open_batch)
  if batch then
    local size = size_of(batch) + 1
    batch.bytes, batch.events = batch.bytes + parcel.bytes, batch.events .. ' ' .. parcel.events
    local fits = batch.bytes - size * limits.place_bytes < limits.batch_bytes
    if fits then call('HSET', queue.deliveries, batch.id, encode_parcel(batch)) end
    if not fits or size >= limits.batch_events then
      queue.state.open_batch = nil
      hasten(queue, batch.id)
    end
    if fits then return end
  end
  queue.state.open_batch = parcel.id
  write(queue, parcel, 'pending', now + limits.batch_window)
end

local function hold_departure(queue, subject, parcel)
  call('HSET', queue.waiting, subject, cjson.encode(parcel))
end

-- Sends a departure on its way, or cancels it.
local function end_wait(queue, subject, send)
  local text = call('HGET', queue.waiting, subject)
  call('ZREM', queue.departing, subject)
  if not text then return end
  call('HDEL', queue.waiting, subject)
  if send then append(queue, cjson.decode(text)) else delete(queue, cjson.decode(text), 'pending') end
end

-- Sends up to `limit` of the departures whose wait is over.
local function send_departures(queue, limit)
  for _, subject in ipairs(call('ZRANGEBYSCORE', queue.departing, '-inf', now, 'LIMIT', 0, limit)) do
    end_wait(queue, subject, true)
  end
end

-- True if the arrival came in time to cancel a departure.
local function arrive(queue, subject)
  local due = tonumber(call('ZSCORE', queue.departing, subject))
  if due then end_wait(queue, subject, now >= due) end
  return due and now < due
end

local function miss(queue, missed)
  if queue.is_push then return end
  local total = queue.state.missed and cjson.decode(queue.state.missed)
  total = total or { first = missed.first, last = missed.last, counts = {} }
  total.first, total.last = math.min(total.first, missed.first), math.max(total.last, missed.last)
  for loss, count in pairs(missed.counts) do total.counts[loss] = (total.counts[loss] or 0) + count end
  queue.state.missed = cjson.encode(total)
end

-- False if a full backlog refuses the event.
local function take(queue, entry, route, event)
  local movement = entry.movement or {}
  if movement.departure then
    if call('ZADD', queue.departing, 'NX', now + limits.departure_wait, movement.departure) == 0 then return true end
    send_departures(queue, limits.departures_per_departure)
  elseif movement.arrival and arrive(queue, movement.arrival) then
    return true
  end
  -- A node repeats a call whose answer it lost.
  if route.handling == 'unwanted' or call('HEXISTS', queue.deliveries, route.id) == 1 then return true end

  local loss = route.handling == 'withheld' and 'disabled' or not has_room(queue, entry.source) and 'backlog_full'
  if loss then
    local time = math.floor(entry.sequence / 1000)
    miss(queue, { first = time, last = time, counts = { [loss] = 1 } })
    if loss == 'backlog_full' then queue.state.dropped = queue.state.dropped + 1 end
    return loss ~= 'backlog_full'
  end
  local parcel = new_parcel(event, route, entry.source)
  count_parcel(queue, parcel, 'pending', 1)
  if movement.departure then hold_departure(queue, movement.departure, parcel) else append(queue, parcel) end
  return true
end

-- Takes an entry whose routes all lead here, however full the queue is.
local function force(queue, entry)
  add_event(entry.event, function(event)
    for _, route in ipairs(entry.routes) do
      local parcel = new_parcel(event, route, entry.source)
      count_parcel(queue, parcel, 'pending', 1)
      append(queue, parcel)
    end
  end)
end

-- Deletes the oldest deliveries of a state: `excess` of them, and more until the rest fit. Gives how many.
local function trim(queue, state, excess)
  local share, deleted = history_share(), 0
  while deleted < limits.chunk and (deleted < excess or (queue.state[state .. '_bytes'] or 0) > share) do
    local id = call('ZRANGE', queue[state], 0, 0)[1]
    if not id then break end
    delete(queue, find(queue, id), state)
    deleted = deleted + 1
  end
  return deleted
end

local function settle(queue, attempt)
  local parcel = call('ZSCORE', queue.pending, attempt.id) and find(queue, attempt.id)
  if not parcel then return end
  if queue.is_push and attempt.state ~= 'pending' then return delete(queue, parcel, 'pending') end
  lift(queue, parcel, 'pending')
  parcel.attempts = attempt.number
  count_parcel(queue, parcel, attempt.state, 1)
  write(queue, parcel, attempt.state, attempt.state_time)
  if attempt.missed ~= cjson.null then miss(queue, attempt.missed) end
end

-- When the first delivery from `time` on is due, or the first departure if that is sooner. False if there is neither.
local function next_from(queue, time)
  local delivery = tonumber(call('ZRANGEBYSCORE', queue.pending, time, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2])
  local departure = tonumber(call('ZRANGE', queue.departing, 0, 0, 'WITHSCORES')[2])
  return delivery and departure and math.min(delivery, departure) or delivery or departure or false
end

local function redeliver(queue, id)
  local parcel, state = find(queue, id), state_in(queue, id)
  if not parcel then return 'unknown' end
  if state == 'pending' then
    hasten(queue, id)
    return 'queued'
  end
  if backlog_of(queue) + size_of(parcel) > limits.max_backlog then return 'full' end
  lift(queue, parcel, state)
  parcel.attempts, parcel.published = 0, false
  count_parcel(queue, parcel, 'pending', 1)
  write(queue, parcel, 'pending', now)
  return 'queued'
end

