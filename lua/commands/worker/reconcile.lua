-- flags: allow-oom
-- Raises a lease's epoch, which disarms its offer and any exchange left on an old socket, and
-- releases the jobs that its process does not really hold.
--
-- In:  lease, epoch, and either keep (the claims it holds, from the process itself) or started (the
--      highest claim it has begun, from the supervisor of a stalled process); highest (claim seen).
-- Out: lost, if the lease is gone.
-- Events: released.
local KEY = require("runtime/key_names")
local calls = require("runtime/calls")
local context = require("commands/context")

local request, meta = context.request, context.meta
local key = context.prefix .. KEY.lease .. request.lease

local epoch = tonumber(redis.call("HGET", key, "epoch"))
if not epoch then return cjson.encode({ lost = true }) end
if request.epoch <= epoch then return "{}" end

redis.call("HSET", key, "epoch", calls.int(request.epoch))
require("dispatch/handoff").withdraw(request.lease)
-- A promoted replica may not have heard of the latest claims, and must not issue their numbers again.
meta.claims = math.max(meta.claims, request.highest or 0)
local keep = {}
for _, claim in ipairs(request.keep or {}) do keep[claim] = true end
local unheld = {}
for _, job in ipairs(require("dispatch/held").by(request.lease)) do
  if not keep[job.claim] and job.claim > (request.started or 0) then unheld[#unheld + 1] = job end
end
require("jobs/outcomes").apply_to_all(unheld, { kind = "release" })
require("dispatch/timekeepers").vacate(redis.call("HGET", key, "profile"))
for _, queue in ipairs(cjson.decode(redis.call("HGET", key, "queues"))) do
  require("dispatch/wake").queue(queue[1])
end
require("runtime/commit").all()
return "{}"
