-- The events that queues hold, and the count of all bytes in the outbox. sqlite/events.rs follows the same rules.

local EVENTS, HOLDERS, ONCE, SEEN = prefix .. 'events', prefix .. 'holders', prefix .. 'once', prefix .. 'seen'

local function totals()
  return state_of(prefix .. 'state')
end

local function charge(bytes)
  totals().bytes = totals().bytes + bytes
end

local repeat_bytes
local function used()
  repeat_bytes = repeat_bytes or (call('ZCARD', ONCE) + call('ZCARD', SEEN)) * limits.record_bytes
  return totals().bytes + repeat_bytes
end

-- How much one queue may hold now.
local function room()
  return math.max(limits.max_bytes - used(), limits.least_room)
end

-- How much one log may hold, and one endpoint's successful deliveries, and its failed ones.
local function history_share()
  return math.floor(limits.history_bytes / (call('HLEN', ENDPOINTS) + 1))
end

-- Offers an event to the queues that `offer` chooses, and stores it if any holds it.
local function add_event(text, offer)
  local event = { id = string.format('%d', totals().last_event + 1), text = text, holders = 0 }
  offer(event)
  if event.holders == 0 then return end
  totals().last_event = totals().last_event + 1
  call('HSET', EVENTS, event.id, text)
  call('HSET', HOLDERS, event.id, event.holders)
  charge(#text + limits.record_bytes)
end

-- `ids` has spaces between them, as in a parcel.
local function read_events(ids)
  local texts = {}
  for id in ids:gmatch('%d+') do table.insert(texts, call('HGET', EVENTS, id)) end
  return texts
end

-- Takes one holder from each event, and deletes those that have none left.
local function release_events(ids)
  for id in ids:gmatch('%d+') do
    if call('HINCRBY', HOLDERS, id, -1) <= 0 then
      charge(-call('HSTRLEN', EVENTS, id) - limits.record_bytes)
      call('HDEL', EVENTS, id)
      call('HDEL', HOLDERS, id)
    end
  end
end

-- Every node reports a channel event, and a publisher may retry. Publishes have a set of their own, so that a flood of
-- subscriptions cannot push them out.
local function is_repeat(entry)
  if not entry.identity then return false end
  local set, key = SEEN, redis.sha1hex(entry.identity.key):sub(1, 20)
  if entry.source == 'published' then set, key = ONCE, entry.identity.key end
  local last = tonumber(call('ZSCORE', set, key))
  if last and entry.sequence < last + entry.identity.spacing then return true end

  call('ZADD', set, entry.sequence, key)
  call('ZREMRANGEBYSCORE', set, '-inf', entry.sequence - limits.repeat_window * 1000)
  call('ZREMRANGEBYRANK', set, 0, -1 - math.floor(limits.history_bytes / limits.record_bytes))
  call('PEXPIRE', set, limits.repeat_window)
  return false
end

