-- Writes the items in ARGV[2...], of five arguments each: kind, name, size, idempotency key, JSON.
--   event, cached, gap: the name is the channel     claim, withdrawal: the name is the claim's key
--   signal, termination: only the JSON matters

local TERMINATIONS, TERMINATION_MS = 10000, 3600 * 1000

local function store_event(channel, size, json, stored_at)
  local events = key('events:' .. channel)
  redis.call('XADD', events, whole(state.seq) .. '-0', 'stamp', stored_at, 'size', size, 'json', json)
  state.bytes = state.bytes + size
  if redis.call('ZADD', key('oldest'), 'NX', stored_at, channel) == 1 then
    redis.call('ZREM', key('idle'), channel)
    redis.call('HSETNX', key('trimmed'), channel, whole(state.floor))
  end
  for _ = retention.events + 1, redis.call('XLEN', events) do trim(channel) end
end

local function cache_event(channel, size, json, stored_at)
  uncache(channel)
  redis.call('HSET', key('cache:' .. channel), 'seq', whole(state.seq), 'stamp', stored_at, 'size', size, 'json', json)
  redis.call('ZADD', key('cached'), stored_at, channel)
  state.cache_bytes = state.cache_bytes + size
end

local function store_gap(channel, stored_at)
  mark_trimmed(channel, state.seq)
  uncache(channel)
  if redis.call('EXISTS', key('events:' .. channel)) == 0 then redis.call('ZADD', key('idle'), stored_at, channel) end
end

-- Returns the item's seq, its stamp, and whether it repeats an earlier one.
local function append(kind, channel, size, idempotency_key, json, stored_at)
  local first = idempotency_key ~= '' and redis.call('HGET', key('keys'), idempotency_key)
  if first then
    local seq, stamp = string.match(first, '(%d+) (%d+)')
    return { seq, stamp, 1 }
  end
  state.seq = state.seq + 1
  local stamp = log(TAIL, state.seq, json, 1)
  if kind == 'gap' then store_gap(channel, stored_at) else store_event(channel, size, json, stored_at) end
  if kind == 'cached' then cache_event(channel, size, json, stored_at) end
  if idempotency_key ~= '' then
    redis.call('HSET', key('keys'), idempotency_key, whole(state.seq) .. ' ' .. whole(stamp))
    redis.call('ZADD', key('key_ages'), stored_at, idempotency_key)
  end
  return { state.seq, stamp, 0 }
end

-- Keeps this node's claims for the snapshot that other nodes start from. Returns whether this one is news.
local function record_claim(kind, claim_key, json)
  local claims = key('claims:' .. node)
  if kind == 'withdrawal' then return redis.call('HDEL', claims, claim_key) == 1 end
  if redis.call('HGET', claims, claim_key) == json then return false end
  redis.call('HSET', claims, claim_key, json)
  return true
end

local function log_claims(claims)
  if #claims == 0 then return end
  renew_lease()
  if state.format == FORMAT then
    log(CENSUS, 0, '[' .. table.concat(claims, ',') .. ']', #claims)
  else
    for _, claim in ipairs(claims) do log(TAIL, 0, '{"claim":' .. claim .. '}', 1) end
  end
end

-- A node that skips part of the tail must still cut this user off, so it is kept for longer.
local function remember_termination(stamp, json)
  redis.call('ZADD', key('terminations'), whole(stamp), json)
  redis.call('ZREMRANGEBYRANK', key('terminations'), 0, -TERMINATIONS - 1)
  redis.call('PEXPIRE', key('terminations'), TERMINATION_MS)
end

-- Returns a receipt for each item that takes a place in the history.
local function write()
  if #ARGV == 1 then return {} end
  for _, stream in ipairs({ TAIL, CENSUS }) do
    if state[stream.bytes] >= retention.tail_bytes then trim_stream(stream) end
  end
  local receipts, claims = {}, {}
  for index = 2, #ARGV, 5 do
    local kind, name, size, idempotency_key, json = unpack(ARGV, index, index + 4)
    if kind == 'claim' or kind == 'withdrawal' then
      if record_claim(kind, name, json) then claims[#claims + 1] = json end
    elseif kind == 'signal' or kind == 'termination' then
      log_claims(claims)
      claims = {}
      local stamp = log(TAIL, 0, json, 1)
      if kind == 'termination' then remember_termination(stamp, json) end
    else
      -- A microsecond apart, so that the oldest of one batch goes first.
      receipts[#receipts + 1] = append(kind, name, size, idempotency_key, json, whole(now_us + #receipts))
    end
  end
  log_claims(claims)
  if #receipts > 0 then enforce_bounds() end
  return receipts
end
