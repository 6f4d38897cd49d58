-- Runs the method that ARGV[1] names. This is the script's last part.

local method = ARGV[1]

-- Checked on every call, because a newer node may join at any time, and an older backup may be restored.
local stored_format = tonumber(call('GET', prefix .. 'format'))
local format = stored_format or limits.format
if format > limits.format then return redis.error_reply('NEWERFORMAT ' .. format) end
-- The app's history reaches its format 3 only when no node of an earlier release runs. Those could not read this format.
if stored_format ~= limits.format then
  local history_format = tonumber(call('HGET', (prefix:gsub('webhooks:$', 'state')), 'format'))
  if history_format and history_format < 3 then return redis.error_reply('OLDNODES stop the old nodes first') end
end
-- Nothing else may run during an upgrade. Pruning also takes up a removal whose node has died.
local is_upgrading = format < limits.format or call('EXISTS', UPGRADED) == 1
if method ~= 'do_chores' and is_upgrading or method == 'prune' and call('EXISTS', CHORES) == 1 then
  return redis.error_reply('CHORES the outbox has chores to do first')
end

local queue = on_queue[method] and queue_of(args.queue)
local reply
if app[method] then reply = app[method]() elseif queue then reply = on_queue[method](queue) end
store_states()
return reply
