-- Decides whether the history is still the one that its clients know, and whether this node can go on from its place.
-- Returns the epoch; the last span of time in which writes may have been lost, in ms; and if the node cannot go on, its
-- new place, every claim, and the terminations that it missed, unless some of those may be forgotten.

-- Nodes of format 1 are always listed, and those of format 2 always listen on a channel that later ones do not.
local function has_old_nodes()
  local listeners = redis.call('PUBSUB', 'NUMSUB', key('all:' .. request.database))[2]
  return listeners > 0 or redis.call('ZCOUNT', key('nodes'), now_ms, '+inf') > 0
end

if state.format > FORMAT then
  return redis.error_reply('NEWERFORMAT Redis has history format ' .. state.format ..
    ', from a newer tabwire; this one reads format ' .. FORMAT)
end
local is_empty = state.format == 0
if not is_empty and state.format < FORMAT then
  if has_old_nodes() then
    return redis.error_reply('OLDNODES a node of tabwire 0.1 or 0.2 is using this Redis; stop the old nodes first, ' ..
      'and this one will then join')
  end
  -- What earlier formats hold is valid as it is, but for this key.
  redis.call('DEL', key('upgraded'))
end
state.format = FORMAT
local place, doubts = request.place, request.doubts

-- If writes may have been lost, their seqs will be given out again, and old cursors must not match them.
local run, was_durable, lineage = unpack(redis.call('HMGET', key('state'), 'run', 'durable', 'lineage'))
local restarted_forgetfully = run ~= request.run and (was_durable == '0' or not request.is_durable)
local changed_lineage = lineage and lineage ~= request.lineage
local went_back = state.epoch == place.epoch and (state.position < place.tail or state.census_position < place.census)
local lost_writes = is_empty or restarted_forgetfully or changed_lineage or went_back or doubts.is_suspect
-- An address may lead one node to the old primary for longer than the overlap. No gap so far covers what it wrote there.
local wrote_ms_ago = doubts.wrote_elsewhere_ms_ago
local wrote_late = state.epoch ~= place.epoch and wrote_ms_ago and now_ms - wrote_ms_ago >= state.epoch_at

if lost_writes and state.overlap_ends_at == 0 then
  state.lost_from = is_empty and 0 or math.max(math.floor(state.stamp / 1000), state.epoch_at)
end
if lost_writes or wrote_late or overlap_has_ended() then
  state.epoch, state.epoch_at = request.unused_epoch, now_ms
end
local failed_over = request.was_promoted and (run ~= request.run or changed_lineage) and (place.epoch or not is_empty)
if failed_over then
  state.overlap_ends_at = now_ms + request.overlap_ms
elseif overlap_has_ended() then
  state.overlap_ends_at = 0
end
redis.call('HSET', key('state'), 'run', request.run, 'durable', request.is_durable and 1 or 0,
  'lineage', request.lineage)
save()

local loss = state.lost_from > 0 and state.overlap_ends_at == 0 and { state.lost_from, state.epoch_at }
if state.epoch == place.epoch and can_follow(TAIL, place.tail) and can_follow(CENSUS, place.census) then
  return { state.epoch, loss, false }
end

local claims = {}
for _, other in ipairs(redis.call('ZRANGE', key('nodes'), 0, -1)) do
  claims[#claims + 1] = redis.call('HVALS', key('claims:' .. other))
end
local terminations = {}
if place.epoch then
  terminations = redis.call('ZRANGE', key('terminations'), '(' .. whole(place.stamp), '+inf', 'BYSCORE', 'WITHSCORES')
  local may_have_expired = state.stamp > place.stamp and now_us - place.stamp >= TERMINATION_MS * 1000
  if may_have_expired or #terminations / 2 >= TERMINATIONS then terminations = false end
end
return { state.epoch, loss, { state.seq, state.position, state.census_position, state.stamp, claims, terminations } }
