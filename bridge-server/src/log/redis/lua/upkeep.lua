-- The work that time makes: retiring dead nodes, and expiry. Any node may do it, and each asks when it is next due.

-- Redis serves nobody else meanwhile, so expiry goes in steps.
local EXPIRY_STEP = 500

-- Returns in how many ms the set has more to drop, if ever.
local function expire(set, seconds, drop)
  local ahead = redis.call('ZRANGE', key(set), whole(plausible_us), '+inf', 'BYSCORE', 'LIMIT', 0, EXPIRY_STEP)
  for _, member in ipairs(ahead) do redis.call('ZADD', key(set), whole(now_us), member) end
  if #ahead == EXPIRY_STEP then return 0 end
  for _ = 1, EXPIRY_STEP do
    local member, since = lowest(set)
    if not member then return nil end
    local left_us = since + seconds * 1000000 - now_us
    if left_us > 0 then return math.ceil(left_us / 1000) end
    drop(member)
  end
  return 0
end

-- Returns in how many ms the next node's deadline is, if there is any, and whether one has passed.
local function check_nodes(retire_before)
  if redis.call('EXISTS', key('claims:' .. node)) == 1 then
    extend_deadline()
  else
    redis.call('ZREM', key('nodes'), node)
  end
  for _, ahead in ipairs(redis.call('ZRANGE', key('nodes'), whole(now_ms + 2 * NODE_TIMEOUT_MS), '+inf', 'BYSCORE')) do
    redis.call('ZADD', key('nodes'), now_ms + NODE_TIMEOUT_MS, ahead)
  end
  local lapsed_by = whole(math.min(retire_before, now_ms))
  for _, dead in ipairs(redis.call('ZRANGE', key('nodes'), '-inf', lapsed_by, 'BYSCORE')) do retire(dead) end
  local _, ends = lowest('nodes')
  return ends and math.max(ends - now_ms, 1), ends ~= nil and ends <= now_ms
end

-- Returns in how many ms more is due, and the time if some node is past its deadline.
local function keep_up()
  local due
  local function due_in(ms) due = ms and math.min(due or ms, ms) or due end

  local deadline_ms, has_lapsed = check_nodes(request.upkeep.retire_before)
  due_in(deadline_ms)
  due_in(state.overlap_ends_at > 0 and state.overlap_ends_at - now_ms)
  due_in(trim_stream(TAIL))
  due_in(trim_stream(CENSUS))
  due_in(expire('oldest', retention.seconds, trim))
  due_in(expire('cached', retention.cache_seconds, uncache))
  due_in(expire('key_ages', retention.key_seconds, forget_key))
  -- An empty channel is remembered for as long again, so that the floor stays behind every live cursor.
  due_in(expire('idle', retention.seconds, forget_channel))
  return { due or false, has_lapsed and now_ms }
end
