-- Puts signals on the tail, and keeps each node's claims for the snapshot that a joining node starts from.
-- ARGV: epoch, node; then per signal: its JSON, a claim's key or '', and that claim or '' if it is withdrawn.

check_epoch()
local node = ARGV[2]
-- Claims must never outlive a lease, even those of a node that was retired a moment ago.
redis.call('ZADD', key('nodes'), 'NX', now_ms + LEASE_MS, node)

for index = 3, #ARGV, 3 do
  local json, claim_key, claim = unpack(ARGV, index, index + 2)
  log(0, json)
  if claim ~= '' then
    redis.call('HSET', key('claims:' .. node), claim_key, claim)
  elseif claim_key ~= '' then
    redis.call('HDEL', key('claims:' .. node), claim_key)
  end
end

save()
