-- Gathers writes to one key into one variadic command. Names here lack the key prefix.
local context = require("runtime/context")

local prefix = context.prefix
local MAX_ARGUMENTS = 4000 -- unpack fails at 8,000
local buffers = {}

local batch = {}

function batch.add(command, name, first, second)
  local buffer = buffers[name]
  if buffer and (buffer[1] ~= command or buffer.n > MAX_ARGUMENTS) then
    redis.call(unpack(buffer))
    buffer = nil
  end
  if not buffer then
    buffer = { command, prefix .. name, n = 2 }
    buffers[name] = buffer
  end
  local n = buffer.n + 1
  buffer[n] = first
  if second then
    n = n + 1
    buffer[n] = second
  end
  buffer.n = n
end

function batch.flush()
  for name, buffer in pairs(buffers) do
    redis.call(unpack(buffer))
    buffers[name] = nil
  end
end
context.writers.batch = batch.flush

-- The lowest member of a sorted set and its score, or nil.
function batch.first(name)
  local first = redis.call("ZRANGE", prefix .. name, "0", "0", "WITHSCORES")
  return first[1], tonumber(first[2])
end

-- Up to `limit` members of a sorted set of times that have come.
function batch.due(name, limit)
  return redis.call("ZRANGE", prefix .. name, "-inf", context.int(context.now), "BYSCORE", "LIMIT", "0", limit)
end

return batch
