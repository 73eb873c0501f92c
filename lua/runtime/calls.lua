-- Ways to call Redis that several modules need. Keys here are whole.
local MAX_ARGUMENTS = 4000 -- unpack fails at 8,000
local now = require("runtime/context").now

local calls = {}

-- Exact, where tostring and `..` round to 14 digits.
function calls.int(number)
  return string.format("%d", number)
end

-- A command with any number of arguments, or pairs of them. With none it does nothing.
function calls.many(command, key, arguments)
  local count = #arguments
  for first = 1, count, MAX_ARGUMENTS do
    redis.call(command, key, unpack(arguments, first, math.min(first + MAX_ARGUMENTS - 1, count)))
  end
end

-- The lowest member of a sorted set and its score, or nil.
function calls.first(key)
  local first = redis.call("ZRANGE", key, "0", "0", "WITHSCORES")
  return first[1], tonumber(first[2])
end

-- Up to `limit` members of a sorted set of times that have come.
function calls.due(key, limit)
  return redis.call("ZRANGE", key, "-inf", string.format("%d", now), "BYSCORE", "LIMIT", "0", limit)
end

return calls
