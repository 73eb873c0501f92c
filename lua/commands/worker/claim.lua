-- flags: allow-oom
-- Claims jobs for a consumer that is not a worker. Each job gets a lease of its own.
--
-- In:  an order (see lib/claim) whose lease is the stem of those leases; length (ms, absent for a
--      claim that never expires); waiting (the consumer will block on the queues' tokens).
-- Out: jobs (views with payloads), more, wait, advance (a workflow run is due).
-- Events: ready, started.
local context = require("runtime/context")

local request = context.request

return require("runtime/idempotency").once(function()
  local commit, claim = require("runtime/commit"), require("dispatch/claim")
  if context.untidy() then require("dispatch/housekeeping")() end
  commit.indexes()
  for _, queue in ipairs(request.waiting and request.queues or {}) do
    require("dispatch/wake").subscribe(queue[1], request.profile, true)
  end
  local haul = claim.take(request)
  local jobs = require("dispatch/single_leases")(haul, request.length)
  context.audited = {}
  for i, job in ipairs(jobs) do context.audited[i] = job.id end
  if #haul.jobs == 0 then request.audit = nil end
  local views, bodies = require("commands/views").many(jobs, { payload = true })
  local advance = require("features/workflows/steps").due()
  return { jobs = views, groups = haul.groups, more = haul.more, wait = claim.wait(haul), advance = advance }, bodies
end)
