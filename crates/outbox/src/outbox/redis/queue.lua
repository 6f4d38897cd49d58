-- One queue of the Redis outbox. sqlite/queue.rs follows the same rules.
--
-- Format 1. Under tabwire:{APP}:webhooks:, where ID names a queue, with times in Unix milliseconds:
--   format                    this format's number
--   lease                     the node that delivers
--   endpoints                 hash: id to JSON
--   once                      sorted set: the sequences of recent publishes that may be recorded again; it expires
--   probe                     written to learn whether Redis takes writes
--   news                      Pub/Sub channel: the queues that a call has changed
--   ID:state                  hash: backlog, dropped, logged, open_batch, health
--   ID:events                 hash: delivery to JSON, one event to a line
--   ID:sizes, ID:attempts     hashes: delivery to a count
--   ID:pending                sorted set: deliveries by due time
--   ID:published              set: the pending deliveries that the app published
--   ID:delivered, ID:failed   sorted sets: deliveries by the time they finished
--   ID:departing              sorted set: subjects by the end of their wait
--   ID:departures             hash: subject to its entry, in JSON
--   ID:log                    sorted set: "POSITION TIME JSON" by position
--   ID:taken:KEY              the last sequence taken under a key; it expires

local prefix, limits, args = KEYS[1], cjson.decode(ARGV[2]), cjson.decode(ARGV[3])
local call, now = redis.call, args.now

local PARTS = {
  'state', 'events', 'sizes', 'attempts', 'pending', 'published', 'delivered', 'failed', 'departing', 'departures',
  'log',
}

-- The keys of a queue, or nil if there is none.
local function queue_of(id)
  local is_push = id:find(limits.push_log, 1, true) == 1
  if not is_push and call('HEXISTS', prefix .. 'endpoints', id) == 0 then return nil end
  local queue = { id = id, is_push = is_push, taken = prefix .. id .. ':taken:' }
  for _, part in ipairs(PARTS) do queue[part] = prefix .. id .. ':' .. part end
  local log = prefix .. (is_push and limits.push_log or id)
  queue.log, queue.log_state = log .. ':log', log .. ':state'
  return queue
end

local function announce(queues)
  call('PUBLISH', prefix .. 'news', table.concat(queues, ' '))
end

local function count(hash, field)
  return tonumber(call('HGET', hash, field)) or 0
end

local function admit(queue, source)
  local backlog = count(queue.state, 'backlog')
  -- Nodes of the first release finish deliveries without taking them out of this set.
  if backlog == 0 then call('UNLINK', queue.published) end
  local published = math.min(call('SCARD', queue.published), backlog)
  local used = source == 'published' and published or backlog - published
  local has_room = used < limits.max_backlog * (source == 'authorized' and 2 or 1)
  call('HINCRBY', queue.state, has_room and 'backlog' or 'dropped', 1)
  return has_room
end

local function insert(queue, id, state, time, events, size)
  call('HSET', queue.events, id, events)
  call('HSET', queue.sizes, id, size)
  call('ZADD', queue[state], time, id)
end

local function hasten(queue, id)
  call('ZADD', queue.pending, 'XX', 'LT', now, id)
end

local function append(queue, entry)
  local batch = entry.batched and call('HGET', queue.state, 'open_batch')
  if batch then
    local events = call('HGET', queue.events, batch)
    local joined = #events + #entry.event < limits.batch_bytes
    if joined then call('HSET', queue.events, batch, events .. '\n' .. entry.event) end
    if not joined or call('HINCRBY', queue.sizes, batch, 1) == limits.batch_events then
      call('HDEL', queue.state, 'open_batch')
      hasten(queue, batch)
    end
    if joined then return end
  end
  insert(queue, entry.id, 'pending', entry.batched and now + limits.batch_window or now, entry.event, 1)
  if entry.batched then call('HSET', queue.state, 'open_batch', entry.id) end
  if entry.source == 'published' then call('SADD', queue.published, entry.id) end
end

local function depart(queue, entry)
  if call('ZADD', queue.departing, 'NX', now + limits.departure_wait, entry.departure) == 0 then return true end
  if not entry.event then return true end
  if not admit(queue, entry.source) then return false end
  local kept = { id = entry.id, batched = entry.batched, event = entry.event }
  call('HSET', queue.departures, entry.departure, cjson.encode(kept))
  return true
end

-- Sends a departure on its way, or cancels it.
local function end_wait(queue, subject, send)
  local entry = call('HGET', queue.departures, subject)
  call('ZREM', queue.departing, subject)
  if not entry then return end
  call('HDEL', queue.departures, subject)
  if send then append(queue, cjson.decode(entry)) else call('HINCRBY', queue.state, 'backlog', -1) end
end

-- True if an arrival came in time to cancel a departure.
local function returns(queue, subject)
  local due = tonumber(call('ZSCORE', queue.departing, subject))
  if due then end_wait(queue, subject, now >= due) end
  return due and now < due
end

-- Every node reports a channel event, and a node repeats a call whose answer it lost.
local function is_repeat(queue, entry)
  if not entry.key then return call('HEXISTS', queue.events, entry.id) == 1 end
  local last = tonumber(call('GET', queue.taken .. entry.key))
  if last and tonumber(entry.sequence) < last + entry.spacing then return true end
  call('SET', queue.taken .. entry.key, entry.sequence, 'PX', limits.repeat_window)
  return false
end

-- False if a full backlog refuses the entry.
local function take(queue, entry)
  if is_repeat(queue, entry) then return true end
  if entry.departure then return depart(queue, entry) end
  if entry.arrival and returns(queue, entry.arrival) or not entry.event then return true end
  if not admit(queue, entry.source) then return false end
  append(queue, entry)
  return true
end

-- Deletes a delivery of a push queue. False if there was none.
local function discard(queue, id)
  if call('ZREM', queue.pending, id) == 0 then return false end
  for _, hash in ipairs({ queue.events, queue.sizes, queue.attempts }) do call('HDEL', hash, id) end
  call('SREM', queue.published, id)
  call('HINCRBY', queue.state, 'backlog', -1)
  return true
end

local function settle(queue, attempt)
  local is_finished = attempt.state ~= 'pending'
  if is_finished and queue.is_push then
    discard(queue, attempt.id)
  elseif call('ZREM', queue.pending, attempt.id) == 1 then
    call('ZADD', queue[attempt.state], attempt.state_time, attempt.id)
    call('HSET', queue.attempts, attempt.id, attempt.number)
    if is_finished then
      call('SREM', queue.published, attempt.id)
      call('HINCRBY', queue.state, 'backlog', -count(queue.sizes, attempt.id))
    end
  end
  local position = call('HINCRBY', queue.log_state, 'logged', 1)
  call('ZADD', queue.log, position, string.format('%d %d ', position, attempt.time) .. attempt.json)
end

-- When the first delivery from `time` on is due, or the first departure if that is sooner. False if there is neither.
local function next_from(queue, time)
  local delivery = tonumber(call('ZRANGEBYSCORE', queue.pending, time, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2])
  local departure = tonumber(call('ZRANGE', queue.departing, 0, 0, 'WITHSCORES')[2])
  return delivery and departure and math.min(delivery, departure) or delivery or departure or false
end

local function redeliver(queue, id)
  local size = count(queue.sizes, id)
  if size == 0 then return 'unknown' end
  if call('ZSCORE', queue.pending, id) then
    hasten(queue, id)
    return 'queued'
  end
  if count(queue.state, 'backlog') + size > limits.max_backlog then return 'full' end
  call('HINCRBY', queue.state, 'backlog', size)
  call('ZREM', queue.delivered, id)
  call('ZREM', queue.failed, id)
  call('HDEL', queue.attempts, id)
  call('ZADD', queue.pending, now, id)
  return 'queued'
end

local function prune_log(queue)
  local excess, deleted = call('ZCARD', queue.log) - args.entries, 0
  while deleted < limits.chunk do
    local oldest = call('ZRANGE', queue.log, 0, 0)[1]
    if not oldest or deleted >= excess and tonumber(oldest:match('^%d+ (%d+)')) >= args.since then break end
    deleted = deleted + call('ZREM', queue.log, oldest)
  end
  return deleted
end

local function prune_deliveries(queue, state, keep)
  local expired = call('ZCOUNT', queue[state], '-inf', args.since - 1)
  local doomed = math.min(limits.chunk, math.max(call('ZCARD', queue[state]) - keep, expired))
  if doomed == 0 then return 0 end
  local ids = call('ZRANGE', queue[state], 0, doomed - 1)
  call('ZREM', queue[state], unpack(ids))
  for _, hash in ipairs({ queue.events, queue.sizes, queue.attempts }) do call('HDEL', hash, unpack(ids)) end
  return doomed
end
