-- flags: no-writes
-- The concurrency keys with the most pending jobs.
--
-- In: queue (optional), limit (for each queue). Out: keys ({queue, key, pending, running, retry}).
local context = require("runtime/context")
local keys = require("features/concurrency_keys/states")

local request, prefix, rows = context.request, context.prefix, {}

for _, queue in ipairs(request.queue and { request.queue } or redis.call("SMEMBERS", prefix .. "queues")) do
  for _, key in ipairs(redis.call("ZRANGE", prefix .. "keys:" .. queue, 0, request.limit - 1, "REV")) do
    local document = keys.get(queue, key)
    rows[#rows + 1] = {
      queue = queue, key = key, pending = document.pending,
      running = keys.total(document.running), retry = keys.total(document.retry),
    }
  end
end
return cjson.encode({ keys = rows })
