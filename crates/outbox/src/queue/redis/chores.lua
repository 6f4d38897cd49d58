-- Work that is too long for one run: deleting what an endpoint held, and the upgrade from format 1. A chore is a kind
-- and a queue's id. Each function does a chunk of one, and returns true when it is done. Any node may do the next.

local chores = {}

function chores.remove(queue)
  local subjects = call('ZRANGE', queue.departing, 0, limits.chunk)
  for _, subject in ipairs(subjects) do end_wait(queue, subject, false) end
  if #subjects > 0 then return false end
  for _, state in ipairs({ 'pending', 'delivered', 'failed' }) do
    if trim(queue, state, math.huge) > 0 then return false end
  end
  charge(-queue.state.log_bytes)
  call('UNLINK', log_of(queue).key, prefix .. queue.id .. ':state')
  states[prefix .. queue.id .. ':state'] = nil
  return true
end

-- Format 1 kept a copy of the events in each delivery: ID:events had them one to a line, beside ID:sizes, ID:attempts
-- and ID:published. ID:departures had each departure's text.

-- The hash of each event's text so far, to its number.
local UPGRADED = prefix .. 'upgraded'

local function upgrade_parcel(id, lines, note)
  local parcel, ids = { id = id, attempts = 0, published = false, note = note, bytes = #(note or '') }, {}
  for text in lines:gmatch('[^\n]+') do
    local hash = redis.sha1hex(text)
    local number = call('HGET', UPGRADED, hash)
    if number then
      call('HINCRBY', HOLDERS, number, 1)
    else
      add_event(text, function(event) event.holders, number = 1, event.id end)
      call('HSET', UPGRADED, hash, number)
    end
    table.insert(ids, number)
    parcel.bytes = parcel.bytes + #text + limits.place_bytes
  end
  parcel.events = table.concat(ids, ' ')
  return parcel
end

local function upgrade_delivery(queue, old, id)
  local lines, note = call('HGET', old .. 'events', id), false
  -- A push message was an event whose data had the content and the target. The target is now the note.
  if queue.is_push then
    local job = cjson.decode(lines).data
    lines, note = cjson.encode(job.content), cjson.encode(job.target)
  end
  local parcel = upgrade_parcel(id, lines, note)
  parcel.attempts = tonumber(call('HGET', old .. 'attempts', id)) or 0
  parcel.published = call('SISMEMBER', old .. 'published', id) == 1
  count_parcel(queue, parcel, state_in(queue, id), 1)
  call('HSET', queue.deliveries, id, encode_parcel(parcel))
  call('HDEL', old .. 'events', id)
end

local function upgrade_departure(queue, old, subject)
  local departure = cjson.decode(call('HGET', old .. 'departures', subject))
  local parcel = upgrade_parcel(departure.id, departure.event, false)
  parcel.batched = departure.batched
  count_parcel(queue, parcel, 'pending', 1)
  hold_departure(queue, subject, parcel)
  call('HDEL', old .. 'departures', subject)
end

function chores.upgrade(queue)
  local old, state = prefix .. queue.id .. ':', prefix .. queue.id .. ':state'
  for part, upgrade in pairs({ events = upgrade_delivery, departures = upgrade_departure }) do
    local fields = call('HRANDFIELD', old .. part, limits.chunk / 5)
    for _, field in ipairs(fields) do upgrade(queue, old, field) end
    if #fields > 0 then return false end
  end
  local counted = tonumber(call('HGET', state, 'lines_counted')) or 0
  local lines = call('ZRANGE', old .. 'log', counted, counted + limits.chunk - 1)
  for _, line in ipairs(lines) do charge_line(log_of(queue), line, 1) end
  call('HINCRBY', state, 'lines_counted', #lines)
  if #lines > 0 then return false end

  call('HDEL', state, 'backlog', 'lines_counted')
  call('UNLINK', old .. 'sizes', old .. 'attempts', old .. 'published')
  return true
end

local function begin_upgrade()
  call('SET', prefix .. 'format', limits.format)
  call('HSET', UPGRADED, 'begun', '')
  totals().edits = call('HLEN', ENDPOINTS)
  local queues = call('HKEYS', ENDPOINTS)
  for _, suffix in ipairs({ '', '-apple', '-google', '-microsoft', '-mozilla', '-other' }) do
    table.insert(queues, limits.push_log .. suffix)
  end
  for _, id in ipairs(queues) do call('SADD', CHORES, 'upgrade ' .. id) end
end

-- True if there was something to do.
function app.do_chores()
  if call('GET', prefix .. 'format') == '1' then begin_upgrade() end
  local chore = call('SRANDMEMBER', CHORES)
  if not chore then return call('UNLINK', UPGRADED) end
  local kind, id = chore:match('^(%S+) (.*)')
  if chores[kind](queue_named(id)) then call('SREM', CHORES, chore) end
  return 1
end

