-- The methods of the Devices trait. sqlite/devices.rs follows the same rules.
--
-- Beside the keys that state.lua lists:
--   devices:definition, devices:interests   hashes: device to JSON
--   audience:NAME                           sorted set: devices, by id
--   tallies                                 hash: name to a count
--   vapid_key                               the app's private key

local function tally_of(name)
  return tonumber(call('HGET', prefix .. 'tallies', name)) or 0
end

function app.device()
  return call('HGET', prefix .. 'devices:' .. args.part, args.id)
end

function app.change_device()
  local definitions, interests, tallies = prefix .. 'devices:definition', prefix .. 'devices:interests', prefix .. 'tallies'
  if (call('HGET', definitions, args.id) or cjson.null) ~= args.expected then return { 'conflict', '' } end
  for _, tally in ipairs(args.tallies) do
    if tally.step > 0 and tally_of(tally.name) + tally.step > tally.limit then return { 'limit', tally.name } end
  end

  for _, tally in ipairs(args.tallies) do
    if call('HINCRBY', tallies, tally.name, tally.step) == 0 then call('HDEL', tallies, tally.name) end
  end
  if args.parts == cjson.null then
    call('HDEL', definitions, args.id)
    call('HDEL', interests, args.id)
  else
    call('SET', prefix .. 'format', limits.format)
    call('HSET', definitions, args.id, args.parts[1])
    call('HSET', interests, args.id, args.parts[2])
  end
  for _, audience in ipairs(args.joins) do call('ZADD', prefix .. 'audience:' .. audience, 0, args.id) end
  for _, audience in ipairs(args.leaves) do call('ZREM', prefix .. 'audience:' .. audience, args.id) end
  return { 'done', '' }
end

function app.members()
  local pages = {}
  for index, audience in ipairs(args.audiences) do
    local key = prefix .. 'audience:' .. audience
    pages[index] = call('ZRANGEBYLEX', key, '(' .. args.after, '(' .. args.before, 'LIMIT', 0, args.limit)
  end
  return pages
end

function app.tally()
  return tally_of(args.name)
end

function app.vapid_key()
  local stored = call('GET', prefix .. 'vapid_key')
  if not stored then call('SET', prefix .. 'vapid_key', args.candidate) end
  return stored or args.candidate
end

