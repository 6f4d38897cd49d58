-- Merges the histories of the channels in ARGV[2...], from after one seq up to another or to a number of bytes.
-- Returns the gaps as (channel's index, last lost seq), the events as (channel's index, seq, JSON), and the seq up to
-- which these are all the events.

check_epoch()
local CHUNK, MOST_AT_ONCE = 1000, 128
local through, gaps = request['until'], {}

-- Points a reader at its channel's next event, and reads `count` more if it has none in hand.
local function advance(reader, count)
  reader.at = reader.at + 1
  if not reader.entries[reader.at] then
    reader.entries = redis.call('XRANGE', reader.key, whole(reader.seq + 1), whole(through), 'COUNT', count)
    reader.at = 1
  end
  local entry = reader.entries[reader.at]
  if not entry then return false end
  reader.seq, reader.size, reader.json = tonumber(string.match(entry[1], '%d+')), tonumber(entry[2][4]), entry[2][6]
  return true
end

-- The readers that have an event, and the sum of those events' sizes.
local readers, bytes_in_hand = {}, 0

local function sort_latest_first()
  table.sort(readers, function(one, other) return one.seq > other.seq end)
end

-- Ends the range early, at an event that fills the page, so that many channels never mean many events in memory.
local function drop_what_cannot_fit()
  sort_latest_first()
  local kept = {}
  bytes_in_hand = 0
  while bytes_in_hand < request.bytes do
    local reader = table.remove(readers)
    kept[#kept + 1] = reader
    bytes_in_hand, through = bytes_in_hand + reader.size, reader.seq
  end
  readers = kept
end

for first = 2, #ARGV, CHUNK do
  local last = math.min(first + CHUNK - 1, #ARGV)
  for offset, trimmed in ipairs(redis.call('HMGET', key('trimmed'), unpack(ARGV, first, last))) do
    local argument = first + offset - 1
    local index, lost = argument - 2, tonumber(trimmed) or state.floor
    if lost > request.after then gaps[#gaps + 1] = { index, lost } end
    -- Every channel that has events is in `trimmed`.
    local reader = trimmed and
      { index = index, key = key('events:' .. ARGV[argument]), seq = request.after, entries = {}, at = 0 }
    if reader and advance(reader, 1) then
      readers[#readers + 1] = reader
      bytes_in_hand = bytes_in_hand + reader.size
      if bytes_in_hand > 2 * request.bytes then drop_what_cannot_fit() end
    end
  end
end
sort_latest_first()

local function put_back(reader)
  local low, high = 1, #readers + 1
  while low < high do
    local middle = math.floor((low + high) / 2)
    if readers[middle].seq > reader.seq then low = middle + 1 else high = middle end
  end
  table.insert(readers, low, reader)
end

local events, room = {}, request.bytes
while #readers > 0 do
  local reader = table.remove(readers)
  events[#events + 1] = { reader.index, reader.seq, reader.json }
  room = room - reader.size
  if room <= 0 then return { gaps, events, reader.seq } end
  local share = math.ceil(room / reader.size / (#readers + 1))
  if advance(reader, math.min(share, MOST_AT_ONCE)) then put_back(reader) end
end
return { gaps, events, through }
