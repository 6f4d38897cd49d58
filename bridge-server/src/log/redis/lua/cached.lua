-- ARGV: epoch, channel. Returns the cached event's seq, its age in microseconds and its JSON, or nothing.

check_epoch()
local seq, stamp, json = unpack(redis.call('HMGET', key('cache:' .. ARGV[2]), 'seq', 'stamp', 'json'))
return seq and { seq, math.max(now_us - stamp, 0), json }
