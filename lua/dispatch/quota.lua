-- Decides whether the namespace's quota, and a queue's cap for each key, leave room for new jobs.
local context = require("runtime/context")
local policy = require("jobs/policy")

local limits = context.quota or {}
local admitted, by_key = 0, {}
local rate = limits.enqueue_rate
-- Producers may spend a whole period's allowance at once.
local bucket = rate and require("dispatch/buckets").open("enqueue", rate, math.max(1, rate.count))

local quota = { drops = limits.on_excess == "drop" }

-- Counts one more job in, or returns why not: a reason, a message and perhaps a wait in ms.
function quota.admit(queue, key)
  if limits.max_pending and context.meta.pending + admitted >= limits.max_pending then
    return "QUEUE_FULL", "the namespace is at its quota of " .. limits.max_pending .. " pending jobs"
  end
  if bucket and bucket.tokens < admitted + 1 then
    local at = require("dispatch/buckets").refilled(bucket, math.min(admitted + 1, math.max(bucket.size, 1)))
    return "RATE_LIMITED", "the namespace is over its enqueue rate",
      at < context.NEVER and math.max(1, math.ceil(at - context.now)) or nil
  end
  local cap = key and policy.setting(policy.queue(queue), "max_pending_per_key")
  if cap then
    local document, name = require("features/concurrency_keys/states").get(queue, key)
    if document.pending + (by_key[name] or 0) >= cap then
      return "QUEUE_FULL", "key '" .. key .. "' is at the cap of " .. cap .. " pending jobs in queue '" .. queue .. "'"
    end
    by_key[name] = (by_key[name] or 0) + 1
  end
  admitted = admitted + 1
end

-- Called by submit, once the jobs are sure to be written.
function context.writers.quota()
  if bucket and admitted > 0 then require("dispatch/buckets").spend(bucket, admitted) end
  admitted, by_key = 0, {}
end

return quota
