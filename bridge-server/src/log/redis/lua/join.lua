-- Joins a node to the app, and decides whether the history is still the one that its clients know.
-- ARGV: node, an unused epoch, Redis's run id, whether Redis loses nothing in a restart (1 or 0),
--       and the epoch and tail position that the node had reached ('' for a new node).
-- Returns epoch, seq, position, and every node's claims; or no claims if the node can go on from its position.

if state.format > FORMAT then
  return redis.error_reply('NEWERFORMAT Redis has history format ' .. state.format ..
    ', from a newer tabwire; this one reads format ' .. FORMAT)
end
local node, new_epoch, run, is_durable = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]
local known_epoch, known_position = tonumber(ARGV[5]), tonumber(ARGV[6])

-- If writes may have been lost, their seqs will be given out again, and old cursors must not match them.
local last_run, was_durable = unpack(redis.call('HMGET', key('state'), 'run', 'durable'))
local may_have_lost = last_run ~= run and (was_durable == '0' or is_durable == '0')
local went_back = state.epoch == known_epoch and state.position < known_position
if state.format == 0 or may_have_lost or went_back then
  state.format, state.epoch = FORMAT, new_epoch
end
redis.call('HSET', key('state'), 'run', run, 'durable', is_durable)
redis.call('ZADD', key('nodes'), now_ms + LEASE_MS, node)
save()

if state.epoch == known_epoch then
  local following = whole(known_position + 1) .. '-0'
  if state.position == known_position or #redis.call('XRANGE', key('tail'), following, following) > 0 then
    return { state.epoch, state.seq, state.position, false }
  end
end

local claims = {}
for _, other in ipairs(redis.call('ZRANGE', key('nodes'), 0, -1)) do
  for _, claim in ipairs(redis.call('HVALS', key('claims:' .. other))) do claims[#claims + 1] = claim end
end
return { state.epoch, state.seq, state.position, claims }
