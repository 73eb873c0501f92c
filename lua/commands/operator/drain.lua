-- flags: allow-oom
-- Asks a worker to stop claiming, finish what it holds and exit.
--
-- In: worker.
local KEY = require("runtime/key_names")
local context = require("runtime/context")

local worker = context.request.worker

return require("runtime/idempotency")(function()
  if not redis.call("ZSCORE", context.prefix .. KEY.workers, worker) then
    context.refuse("NOT_FOUND", "worker not found: " .. worker)
  end
  redis.call("HSET", context.prefix .. KEY.worker .. worker, "draining", 1)
  require("dispatch/leases").signal(worker)
end)
