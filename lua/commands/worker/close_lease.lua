-- flags: allow-oom
-- Closes the lease of a process that has ended.
--
-- In: lease; reports (see outcome.apply) for the jobs that were running, each with the claims from
--     `claim` to `last`. Every other job it held is released at no cost.
-- Events: retrying, dead, cancelled, released.
local context = require("runtime/context")
local leases = require("dispatch/leases")
local outcome = require("jobs/outcomes")

local request = context.request

for _, job in ipairs(leases.held(request.lease)) do
  local verdict = { kind = "release" }
  for _, report in ipairs(request.reports) do
    if report.claim <= job.claim and job.claim <= report.last then verdict = report end
  end
  outcome.apply(job, verdict)
end
leases.remove(request.lease)
require("runtime/commit").all()
return "{}"
