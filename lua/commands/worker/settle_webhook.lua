-- flags: allow-oom
-- Records what a webhook's endpoint said, in its response or in a later call. Only claims made by
-- `claim_webhook` are touched, as a lease is all the authority that a later call has.
--
-- In:  reports (see jobs/outcomes; also the kinds "accept", "heartbeat" and "defer", a release that lets
--      another job be the next probe), each with id, lease and claim. For a response also name and
--      health: state ("up", "faulty" or "down"), error, and retry_after (ms).
-- Out: jobs (a view or a refusal for each report).
-- Events: completed, retrying, dead, cancelled, released.
local KEY = require("runtime/key_names")
local calls = require("runtime/calls")
local context = require("commands/context")
local webhooks = require("features/webhooks")

local request, prefix, now, int = context.request, context.prefix, context.now, calls.int
local STRIKES, FIRST_PAUSE, LONGEST_PAUSE = 3, 1000, 30000
local LOST = { reason = "LEASE_LOST", message = "this lease holds no job; stop working on it" }

-- Returns how long the endpoint is now left alone.
local function judge(name, said)
  local key, health = webhooks.key("health", name), webhooks.health(name)
  if said.state == "up" then
    redis.call("DEL", key)
    return 0
  end
  redis.call("HSET", key, "error", said.error)
  if redis.call("HINCRBY", key, "strikes", 1) < STRIKES and said.state == "faulty" and not health.pause then
    return 0
  end
  -- Deliveries that fail together lengthen the pause once.
  if not health.retry_at or health.retry_at <= now then
    health.pause = math.min(health.pause and 2 * health.pause or FIRST_PAUSE, LONGEST_PAUSE)
    health.retry_at = now + health.pause
  end
  health.retry_at = math.max(health.retry_at, now + (said.retry_after or 0))
  redis.call("HSET", key, "pause", health.pause, "retry_at", int(health.retry_at))
  return health.retry_at - now
end

local function apply(report, pause)
  local job = require("jobs/records").find(report.id)
  if not require("jobs/outcomes").holds(job, report.lease, report.claim) then return LOST end
  local name, heartbeat, deadline =
    unpack(redis.call("HMGET", prefix .. KEY.lease .. job.lease, "webhook", "heartbeat", "deadline"))
  if not name then return LOST end
  local registered = redis.call("HEXISTS", prefix .. KEY.webhooks, name) == 1
  if report.kind == "accept" or report.kind == "heartbeat" then
    if now >= tonumber(deadline) then
      webhooks.time_out(name, job)
      return LOST
    end
    -- A heartbeat may overtake the response, and must not cut short the lease of an open request.
    local least = report.kind == "heartbeat" and redis.call("ZSCORE", prefix .. KEY.leases, job.lease) - now or 0
    require("dispatch/leases").extend(job.lease, math.max(2 * heartbeat, least))
    if registered and report.kind == "accept" then
      redis.call("ZADD", webhooks.key("deadlines", name), deadline, job.lease)
    end
  elseif report.kind == "defer" then
    -- Keys take turns anyway, and a delay would let a later job of the key pass this one.
    local keyed = job.extras and job.extras.key
    webhooks.settle(name, job, { kind = "release", delay = not keyed and pause + FIRST_PAUSE or nil })
  else
    webhooks.settle(name, job, report)
  end
  if registered and report.kind ~= "heartbeat" then webhooks.wake(name) end
  return require("commands/views").job(job)
end

return require("runtime/idempotency")(function()
  local outcomes, pause = {}, 0
  if request.health and webhooks.get(request.name) then pause = judge(request.name, request.health) end
  for i, report in ipairs(request.reports) do outcomes[i] = apply(report, pause) end
  return { jobs = outcomes }
end)
