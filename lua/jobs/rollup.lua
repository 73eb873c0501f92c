-- Adds one period of activity that has aged to the wider period that it lies in (see jobs/periods).
local KEY = require("runtime/key_names")
local calls = require("runtime/calls")
local context = require("runtime/context")

local function sum(packed, other)
  if not other then return packed end
  local layout = require("jobs/metrics").LAYOUT
  local amounts, others = { struct.unpack(layout, packed) }, { struct.unpack(layout, other) }
  -- The last of each is where unpacking stopped.
  for i = 1, #amounts - 1 do amounts[i] = amounts[i] + others[i] end
  return struct.pack(layout, unpack(amounts, 1, #amounts - 1))
end

local function merge(fields, key)
  local periods, queues = require("jobs/periods"), {}
  for i = 1, #fields, 2 do queues[#queues + 1] = fields[i] end
  local stored, room = redis.call("HMGET", key, unpack(queues)), periods.MAX_QUEUES - redis.call("HLEN", key)
  local changes, others = {}, nil
  for i, queue in ipairs(queues) do
    if queue ~= periods.OTHERS and (stored[i] or room > 0) then
      changes[#changes + 1], changes[#changes + 2] = queue, sum(fields[2 * i], stored[i])
      if not stored[i] then room = room - 1 end
    else
      others = sum(fields[2 * i], others)
    end
  end
  if others then
    changes[#changes + 1], changes[#changes + 2] = periods.OTHERS, sum(others, redis.call("HGET", key, periods.OTHERS))
  end
  calls.many("HSET", key, changes)
end

-- Returns whether another is due.
return function()
  local index = context.prefix .. KEY.rollups
  local due = calls.due(index, 1)[1]
  if not due then return false end
  local periods, width, start = require("jobs/periods"), string.match(due, "(%d+):(%d+)")
  local key, into = periods.key(width, start), periods.ROLLED[tonumber(width)].into
  local fields = redis.call("HGETALL", key)
  redis.call("ZREM", index, due)
  if fields[1] then
    redis.call("UNLINK", key)
    merge(fields, periods.key(into, start - start % into))
    periods.keep(into, start - start % into)
  end
  return calls.due(index, 1)[1] ~= nil
end
