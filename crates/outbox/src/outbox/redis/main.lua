-- Runs the method that ARGV[1] names. This is the script's last part.

-- Checked on every call, because a newer node may join at any time.
local format = tonumber(call('GET', prefix .. 'format'))
if format and format > limits.format then return redis.error_reply('NEWERFORMAT ' .. format) end

if app[ARGV[1]] then return app[ARGV[1]]() end
local queue = queue_of(args.queue)
return queue and on_queue[ARGV[1]](queue)
