-- flags: no-writes
-- The concurrency keys with the most pending jobs.
--
-- In: queue (optional), limit (for each queue). Out: keys ({queue, key, pending, running, retry}).
local KEY = require("runtime/key_names")
local context = require("runtime/context")
local states = require("features/concurrency_keys/states")

local request, prefix, rows = context.request, context.prefix, {}

for _, queue in ipairs(request.queue and { request.queue } or redis.call("SMEMBERS", prefix .. KEY.queues)) do
  for _, key in ipairs(redis.call("ZRANGE", prefix .. KEY.keys .. queue, 0, request.limit - 1, "REV")) do
    local state = states.get(queue, key)
    local row = { queue = queue, key = key, pending = state.pending, running = 0, retry = 0 }
    for _, lane in ipairs(state) do row.running, row.retry = row.running + lane.running, row.retry + lane.retry end
    rows[#rows + 1] = row
  end
end
return cjson.encode({ keys = rows })
