-- flags: allow-oom
-- Closes the lease of a process that has ended.
--
-- In: lease; reports (see jobs/outcomes) for the jobs that were running, each with the claims from
--     `claim` to `last`. Every other job it held is released at no cost.
-- Events: retrying, dead, cancelled, released.
local context = require("commands/context")

local request = context.request

local jobs, verdicts = require("dispatch/held").by(request.lease), {}
for i, job in ipairs(jobs) do
  verdicts[i] = { kind = "release" }
  for _, report in ipairs(request.reports) do
    if report.claim <= job.claim and job.claim <= report.last then verdicts[i] = report end
  end
end
require("jobs/outcomes").apply(jobs, verdicts)
require("dispatch/leases").remove(request.lease)
require("runtime/commit").all()
return "{}"
