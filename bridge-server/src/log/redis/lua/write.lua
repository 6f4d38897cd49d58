-- Writes what is in ARGV[2...]: first `request.appends` appends, and then signals.
--   An append is: its kind (event, cached or gap), channel, size, idempotency key, digest, JSON.
--   A signal is: its kind (claim, withdrawal, termination or signal), the key if it is a claim, JSON.

local APPEND_ARGUMENTS, SIGNAL_ARGUMENTS = 6, 3
-- `Verdict` in append.rs.
local STORED, REPEAT, KEY_TAKEN = 0, 1, 2
-- Events share an entry of the tail up to this size, since an entry costs Redis more than a small event does.
local ENTRY_BYTES = 8192

-- The latest events, which have their seqs and are not on the tail yet.
local unlogged, unlogged_bytes = {}, 0

local function json_array(items) return '[' .. table.concat(items, ',') .. ']' end

local function log_events()
  local count = #unlogged
  if count == 0 then return end
  log(TAIL, state.seq - count + 1, count == 1 and unlogged[1] or json_array(unlogged), count)
  unlogged, unlogged_bytes = {}, 0
end

-- Gives an event the next seq. Returns its stamp.
local function number_event(json)
  local stamp = next_stamp() + #unlogged
  state.seq = state.seq + 1
  unlogged[#unlogged + 1] = json
  unlogged_bytes = unlogged_bytes + #json
  if unlogged_bytes >= ENTRY_BYTES then log_events() end
  return stamp
end

local function store_event(channel, size, json, stored_at)
  local events = key('events:' .. channel)
  redis.call('XADD', events, whole(state.seq) .. '-0', 'stamp', stored_at, 'size', size, 'json', json)
  state.bytes = state.bytes + size
  local count = redis.call('XLEN', events)
  if count == 1 then
    redis.call('ZADD', key('oldest'), 'NX', stored_at, channel)
    local is_new = redis.call('HSETNX', key('trimmed'), channel, whole(state.floor)) == 1
    if not is_new then redis.call('ZREM', key('idle'), channel) end
  end
  for _ = retention.events + 1, count do trim(channel) end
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

-- Returns the item's seq, its stamp, and the verdict.
local function append(stored_at, kind, channel, size, idempotency_key, digest, json)
  local first = idempotency_key ~= '' and redis.call('HGET', key('keys'), idempotency_key)
  if first then
    -- Format 2 kept no digest.
    local seq, stamp, first_digest = string.match(first, '(%d+) (%d+) ?(%x*)')
    return seq, stamp, digest == first_digest and REPEAT or KEY_TAKEN
  end
  local stamp = number_event(json)
  if kind == 'gap' then store_gap(channel, stored_at) else store_event(channel, size, json, stored_at) end
  if kind == 'cached' then cache_event(channel, size, json, stored_at) end
  if idempotency_key ~= '' then
    redis.call('HSET', key('keys'), idempotency_key, whole(state.seq) .. ' ' .. whole(stamp) .. ' ' .. digest)
    redis.call('ZADD', key('key_ages'), stored_at, idempotency_key)
  end
  return state.seq, stamp, STORED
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
  extend_deadline()
  log(CENSUS, 0, json_array(claims), #claims)
end

-- A node that skips part of the tail must still take this access away, so it is kept for longer.
local function remember_termination(stamp, json)
  redis.call('ZADD', key('terminations'), whole(stamp), json)
  redis.call('ZREMRANGEBYRANK', key('terminations'), 0, -TERMINATIONS - 1)
  redis.call('PEXPIRE', key('terminations'), TERMINATION_MS)
end

-- Writes the items that take a place in the history. Returns three values for each, as `append` does.
local function write_appends(last)
  local receipts, count = {}, 0
  for index = 2, last, APPEND_ARGUMENTS do
    -- A microsecond apart, so that the oldest of one batch goes first.
    local seq, stamp, verdict = append(whole(now_us + count), unpack(ARGV, index, index + APPEND_ARGUMENTS - 1))
    receipts[3 * count + 1], receipts[3 * count + 2], receipts[3 * count + 3] = seq, stamp, verdict
    count = count + 1
  end
  log_events()
  if count > 0 then enforce_bounds() end
  return receipts
end

local function write_signals(first)
  local claims = {}
  for index = first, #ARGV, SIGNAL_ARGUMENTS do
    local kind, claim_key, json = unpack(ARGV, index, index + SIGNAL_ARGUMENTS - 1)
    if kind == 'claim' or kind == 'withdrawal' then
      if record_claim(kind, claim_key, json) then claims[#claims + 1] = json end
    else
      log_claims(claims)
      claims = {}
      local stamp = log(TAIL, 0, json, 1)
      if kind == 'termination' then remember_termination(stamp, json) end
    end
  end
  log_claims(claims)
end

-- Returns the receipts.
local function write()
  if #ARGV == 1 then return {} end
  for _, stream in ipairs({ TAIL, CENSUS }) do
    if state[stream.bytes] >= retention.tail_bytes then trim_stream(stream) end
  end
  local last_of_appends = 1 + request.appends * APPEND_ARGUMENTS
  local receipts = write_appends(last_of_appends)
  write_signals(last_of_appends + 1)
  return receipts
end
