-- A queue's delivery log. sqlite/log.rs follows the same rules.

local function log_of(queue)
  return { key = queue.log_name .. ':log', state = state_of(queue.log_name .. ':state') }
end

local function charge_line(log, line, sign)
  local bytes = sign * (#line + limits.record_bytes)
  log.state.log_bytes = log.state.log_bytes + bytes
  charge(bytes)
end

-- Deletes the oldest attempts: all but `keep`, up to the time `since`, and until the rest fit. Gives how many.
local function trim_log(log, keep, since)
  local excess, share, deleted = call('ZCARD', log.key) - keep, history_share(), 0
  while deleted < limits.chunk do
    local oldest = call('ZRANGE', log.key, 0, 0)[1]
    if not oldest then break end
    if deleted >= excess and tonumber(oldest:match('^%d+ (%d+)')) >= since and log.state.log_bytes <= share then break end
    deleted = deleted + call('ZREM', log.key, oldest)
    charge_line(log, oldest, -1)
  end
  return deleted
end

local function append_to_log(log, attempts)
  for _, attempt in ipairs(attempts) do
    log.state.logged = log.state.logged + 1
    local line = string.format('%d %d ', log.state.logged, attempt.time) .. attempt.json
    call('ZADD', log.key, log.state.logged, line)
    charge_line(log, line, 1)
  end
  trim_log(log, math.huge, 0)
end

