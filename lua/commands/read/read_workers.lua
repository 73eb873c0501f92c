-- flags: no-writes
-- The workers that have renewed within their lease.
--
-- Out: workers ({id, info, seen, draining, running}).
local KEY = require("runtime/key_names")
local calls = require("runtime/calls")
local context = require("runtime/context")

local prefix, workers = context.prefix, {}

for i, id in ipairs(redis.call("ZRANGE", prefix .. KEY.workers, calls.int(context.now), "+inf", "BYSCORE")) do
  local stored = redis.call("HMGET", prefix .. KEY.worker .. id, "info", "seen", "draining")
  local info, running = cjson.decode(stored[1]), 0
  for _, lease in ipairs(info.leases) do running = running + redis.call("SCARD", prefix .. KEY.held .. lease) end
  workers[i] = {
    id = id, info = stored[1], seen = tonumber(stored[2]), draining = stored[3] and true, running = running,
  }
end
return cjson.encode({ workers = workers })
