-- The Redis outbox, format 2. This part has what the others share.
--
-- Under tabwire:{APP}:webhooks:, where ID names a queue, with times in Unix milliseconds:
--   format                    this format's number
--   state                     hash: bytes (of the whole outbox), last_event, lost_until, edits, restored_at
--   lease                     the node that delivers
--   endpoints                 hash: id to JSON
--   events, holders           hashes: an event's number to its text, and to how many parcels hold it
--   once, seen                sorted sets: the publishes, and the other events, that may be entered again
--   receipts:NAME             hash: queue to how many events one node has entered; it expires
--   chores                    set: what is left to do of an upgrade, and of removing endpoints
--   probe                     written to learn whether Redis takes writes
--   news                      Pub/Sub channel: the queues that a call has changed
--   ID:state                  hash: the COUNTS below, open_batch, health, missed
--   ID:deliveries             hash: id to its parcel
--   ID:pending                sorted set: deliveries by due time
--   ID:delivered, ID:failed   sorted sets: deliveries by the time they finished
--   ID:departing              sorted set: subjects by the end of their wait
--   ID:waiting                hash: subject to the parcel of its departure
--   ID:log                    sorted set: "POSITION TIME JSON" by position
-- devices.lua lists the rest.

local prefix, limits, args = KEYS[1], cjson.decode(ARGV[2]), cjson.decode(ARGV[3])
local call, now = redis.call, args.now
local ENDPOINTS = prefix .. 'endpoints'

-- The methods. Those of `on_queue` are given the queue that their arguments name.
local app, on_queue = {}, {}

local COUNTS = {
  'bytes', 'last_event', 'lost_until', 'edits', 'restored_at', 'dropped', 'logged', 'log_bytes',
  'published', 'published_bytes', 'observed', 'observed_bytes', 'delivered_bytes', 'failed_bytes',
}
local TEXTS = { 'open_batch', 'health', 'missed' }
local states, stored_states = {}, {}

-- A hash of COUNTS and TEXTS, as a table. What the call changes in it is stored at its end.
local function state_of(key)
  if states[key] then return states[key] end
  local state, stored, fields = {}, {}, call('HGETALL', key)
  for index = 1, #fields, 2 do stored[fields[index]] = fields[index + 1] end
  for _, name in ipairs(COUNTS) do stored[name] = tonumber(stored[name]) or 0 end
  for name, value in pairs(stored) do state[name] = value end
  states[key], stored_states[key] = state, stored
  return state
end

local function store_states()
  for key, state in pairs(states) do
    for _, names in ipairs({ COUNTS, TEXTS }) do
      for _, name in ipairs(names) do
        local value = state[name]
        if value ~= stored_states[key][name] then
          if value and value ~= 0 then call('HSET', key, name, value) else call('HDEL', key, name) end
        end
      end
    end
  end
end

local function announce(queues)
  if #queues > 0 then call('PUBLISH', prefix .. 'news', table.concat(queues, ' ')) end
end

local function is_push(id)
  return id:find(limits.push_log, 1, true) == 1
end

-- A queue's keys and state, whether or not it exists.
local function queue_named(id)
  local queue = { id = id, is_push = is_push(id), state = state_of(prefix .. id .. ':state') }
  for _, part in ipairs({ 'deliveries', 'pending', 'delivered', 'failed', 'departing', 'waiting' }) do
    queue[part] = prefix .. id .. ':' .. part
  end
  queue.log_name = prefix .. (queue.is_push and limits.push_log or id)
  return queue
end

local function queue_of(id)
  return (is_push(id) or call('HEXISTS', ENDPOINTS, id) == 1) and queue_named(id)
end

