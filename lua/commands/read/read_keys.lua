-- flags: no-writes
-- The concurrency keys with the most pending jobs.
--
-- In:  queue, or cursor (for a stretch of all the queues); limit (for each queue).
-- Out: keys ({queue, key, pending, running, retry}), cursor ("0" at the end).
local KEY = require("runtime/key_names")
local context = require("runtime/context")
local states = require("features/concurrency_keys/states")

local request, prefix, rows = context.request, context.prefix, {}

local found = request.queue and { "0", { request.queue } }
  or redis.call("SSCAN", prefix .. KEY.queues, request.cursor, "COUNT", math.ceil(2000 / request.limit))
for _, queue in ipairs(found[2]) do
  for _, key in ipairs(redis.call("ZRANGE", prefix .. KEY.keys .. queue, 0, request.limit - 1, "REV")) do
    local state = states.get(queue, key)
    local row = { queue = queue, key = key, pending = state.pending, running = 0, retry = 0 }
    for _, lane in ipairs(state) do row.running, row.retry = row.running + lane.running, row.retry + lane.retry end
    rows[#rows + 1] = row
  end
end
return cjson.encode({ keys = rows, cursor = found[1] })
