-- ARGV[2] is a channel. Returns its cached event's seq, age in microseconds and JSON, or nothing.

check_epoch()
local seq, stored_at, json = unpack(redis.call('HMGET', key('cache:' .. ARGV[2]), 'seq', 'stamp', 'json'))
return seq and { seq, math.max(now_us - stored_at, 0), json }
