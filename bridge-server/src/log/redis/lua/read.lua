-- ARGV: epoch, the first seq, the last seq, the most events per channel; then the channels.
-- Returns for each channel its trim mark and a list of seq and JSON.

check_epoch()
local slices = {}
for index = 5, #ARGV do
  local channel, events = ARGV[index], {}
  for _, entry in ipairs(redis.call('XRANGE', key('events:' .. channel), ARGV[2], ARGV[3], 'COUNT', ARGV[4])) do
    events[#events + 1] = { string.match(entry[1], '%d+'), entry[2][6] }
  end
  slices[#slices + 1] = { redis.call('HGET', key('trimmed'), channel) or state.floor, events }
end
return slices
