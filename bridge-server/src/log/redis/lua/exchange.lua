-- A node's one round trip: it writes what it has, does any upkeep, and reads what follows its place in the log.
-- Returns the receipts, the upkeep's result, the log's last stamp and positions, how many entries come before that place,
-- and those that follow, or nothing if they are gone. An entry is (whether it is of the census stream, stamp, seq, JSON).

local READ_ENTRIES, READ_BYTES = 1024, 1024 * 1024
-- An entry of the census stream is a whole batch of claims.
local CENSUS_ENTRIES = 32
local TURN, TURN_MS = key('turn:' .. node), 5000

-- Returns nil if the entries that follow `position` are gone.
local function entries_after(stream, position, count)
  if position == state[stream.position] then return {} end
  local following = whole(position + 1) .. '-0'
  local entries = redis.call('XRANGE', stream.key, following, '+', 'COUNT', count)
  return entries[1] and entries[1][1] == following and entries or nil
end

local function stamp_of(entry) return entry and (tonumber(entry[2][2]) or 0) or math.huge end

-- Also moves `place` past the entries.
local function follow(place)
  local tail = entries_after(TAIL, place.tail, READ_ENTRIES)
  local census = entries_after(CENSUS, place.census, CENSUS_ENTRIES)
  if not tail or not census then return false end
  local merged, bytes, from_tail, from_census = {}, 0, 0, 0
  -- Past the end of a full read there may be an earlier entry than the other stream's next.
  while from_tail < READ_ENTRIES and from_census < CENSUS_ENTRIES and bytes < READ_BYTES do
    local next_of_tail, next_of_census = tail[from_tail + 1], census[from_census + 1]
    local is_census = stamp_of(next_of_census) < stamp_of(next_of_tail)
    local entry = is_census and next_of_census or next_of_tail
    if not entry then break end
    if is_census then from_census = from_census + 1 else from_tail = from_tail + 1 end
    local json = entry[2][6] or ''
    merged[#merged + 1] = { is_census and 1 or 0, stamp_of(entry), tonumber(entry[2][4]) or 0, json }
    bytes = bytes + #json
  end
  place.tail, place.census = place.tail + from_tail, place.census + from_census
  return merged
end

check_epoch()
local place = request.place
if state.position < place.tail or state.census_position < place.census then
  return redis.error_reply('REPLACED the history in Redis went back')
end
if overlap_has_ended() then return redis.error_reply('REPLACED the history in Redis is due a new epoch') end
if request.after then
  local turn, tail, census = string.match(redis.call('GET', TURN) or '', '(%d+) (%d+) (%d+)')
  if tonumber(turn) ~= request.after then return redis.error_reply('OUTOFTURN the exchange before this has not run') end
  place = { tail = tonumber(tail), census = tonumber(census) }
end
local receipts = write()
local upkeep = request.upkeep and keep_up() or false
save()
local start = place.tail + place.census
local entries = follow(place)
if request.turn then
  redis.call('SET', TURN, string.format('%d %d %d', request.turn, place.tail, place.census), 'PX', TURN_MS)
end
return { receipts, upkeep, state.stamp, state.position, state.census_position, start, entries }
