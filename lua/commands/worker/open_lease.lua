-- flags: allow-oom
-- Opens a worker process's lease, and registers those of its tasks that have no defaults yet.
--
-- In: lease, length (ms), profile, queues ({name, weight} pairs), tasks (defaults by name).
local KEY = require("runtime/key_names")
local context = require("commands/context")
local wake = require("dispatch/wake")

local request, prefix = context.request, context.prefix
local lease, profile = request.lease, request.profile

for name, defaults in pairs(request.tasks) do
  if not require("jobs/policy").task(name).defaults then require("features/registration").set(name, defaults) end
  redis.call("SADD", prefix .. KEY.profile .. profile, name)
end
for _, queue in ipairs(request.queues) do wake.subscribe(queue[1], profile, true) end
redis.call("SADD", prefix .. KEY.sharing .. profile, lease)
redis.call("HSET", prefix .. KEY.lease .. lease, "length", request.length, "profile", profile,
  "queues", cjson.encode(request.queues))
redis.call("HSETNX", prefix .. KEY.lease .. lease, "epoch", 0)
require("dispatch/leases").extend(lease, request.length)
require("runtime/commit").all()
return "{}"
