-- flags: allow-oom
-- Stores what a run does next, unless anything has happened to it since it was read.
--
-- In:  id, revision, and decision (see runs.apply), problem (why none could be made), or neither
--      and perhaps due, if there was nothing to decide.
-- Out: stale, or problem. A run with a problem, such as the quota, is left as it was and tried again.
-- Events: enqueued, cancelled.
local context = require("commands/context")
local runs = require("features/workflows/runs")
local steps = require("features/workflows/steps")

local request = context.request
local RETRY_MS = 1000

return require("runtime/idempotency")(function()
  local run = runs.snapshot(request.id)
  if not run or run.revision ~= request.revision then
    request.audit = nil
    return { stale = true }
  end
  local refusal = request.decision and runs.submit(request.decision)
  local problem = request.problem or refusal and refusal.reason .. ": " .. refusal.message
  if problem then
    redis.call("HSET", steps.key(run.id), "problem", problem)
    steps.remind(run.id, run.sealer, context.now + math.min(refusal and refusal.wait or RETRY_MS, RETRY_MS))
    return { problem = problem }
  end
  redis.call("HDEL", steps.key(run.id), "problem")
  if request.decision then runs.apply(run, request.decision) else steps.remind(run.id, run.sealer, request.due) end
end)
