-- Decides whether the history is still the one that its clients know, and whether this node can go on from its place.
-- Returns the epoch; and if the node cannot go on, its new place, every claim, and the terminations that it missed.

if state.format > FORMAT then
  return redis.error_reply('NEWERFORMAT Redis has history format ' .. state.format ..
    ', from a newer tabwire; this one reads format ' .. FORMAT)
end
local place, doubts = request.place, request.doubts

-- If writes may have been lost, their seqs will be given out again, and old cursors must not match them.
local run, was_durable, lineage = unpack(redis.call('HMGET', key('state'), 'run', 'durable', 'lineage'))
local restarted_forgetfully = run ~= request.run and (was_durable == '0' or not request.is_durable)
local changed_lineage = lineage and lineage ~= request.lineage
local went_back = state.epoch == place.epoch and (state.position < place.tail or state.census_position < place.census)
-- For a moment after a failover, the old primary may still take writes from a node that has not heard of it. The gap
-- that began this epoch came too early to cover those.
local wrote_ms_ago = doubts.wrote_elsewhere_ms_ago
local wrote_late = state.epoch ~= place.epoch and wrote_ms_ago and now_ms - wrote_ms_ago >= state.epoch_at
if state.format == 0 or restarted_forgetfully or changed_lineage or went_back or wrote_late or doubts.is_suspect then
  state.epoch, state.epoch_at = request.unused_epoch, now_ms
end
redis.call('HSET', key('state'), 'run', request.run, 'durable', request.is_durable and 1 or 0,
  'lineage', request.lineage)
if state.format == 0 then state.format = FORMAT end
upgrade_format()
save()

if state.epoch == place.epoch and can_follow(TAIL, place.tail) and can_follow(CENSUS, place.census) then
  return { state.epoch, false }
end

local claims = {}
for _, other in ipairs(redis.call('ZRANGE', key('nodes'), 0, -1)) do
  claims[#claims + 1] = redis.call('HVALS', key('claims:' .. other))
end
local terminations = {}
if place.epoch then
  terminations = redis.call('ZRANGE', key('terminations'), '(' .. whole(place.stamp), '+inf', 'BYSCORE', 'WITHSCORES')
end
return { state.epoch, { state.seq, state.position, state.census_position, state.stamp, claims, terminations } }
