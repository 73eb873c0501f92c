-- flags: allow-oom
-- Finishes, fails, releases or extends claims made by `claim`.
--
-- In:  reports (see outcome.apply; also kind "touch", with length), each with the job's id and either
--      the claim and lease of its receipt or the name of its holder, `worker`.
-- Out: jobs (a view or a refusal for each report), advance (a workflow run is due).
-- Events: completed, retrying, dead, cancelled, released.
local context = require("runtime/context")

local prefix = context.prefix

local function refusal(job, report)
  if not job then return { reason = "JOB_NOT_FOUND", message = "job not found: " .. report.id } end
  local held = job.state == "running" and redis.call("HEXISTS", prefix .. "lease:" .. job.lease, "profile") == 0
  if report.worker then
    held = held and require("dispatch/leases").worker(job.lease) == report.worker
  else
    held = held and require("jobs/outcomes").holds(job, report.lease, report.claim)
  end
  if held then return nil end
  if report.worker then
    local why = job.state == "running" and "held by " .. require("dispatch/leases").worker(job.lease) or "not running"
    return { reason = "LEASE_LOST", message = report.worker .. " has no claim on job " .. job.id .. ": it is " .. why }
  end
  return { reason = "LEASE_LOST", message = "this claim no longer holds job " .. job.id }
end

return require("runtime/idempotency").once(function()
  local leases, outcomes = require("dispatch/leases"), {}
  context.audited = {}
  for i, report in ipairs(context.request.reports) do
    local job = require("jobs/records").find(report.id)
    outcomes[i] = refusal(job, report)
    if not outcomes[i] then
      local lease = job.lease
      if report.kind == "touch" then
        local length = report.length or tonumber(redis.call("HGET", prefix .. "lease:" .. lease, "length"))
        redis.call("HSET", prefix .. "lease:" .. lease, "length", length)
        leases.extend(lease, length > 0 and length or nil)
      else
        require("jobs/outcomes").apply(job, report)
        leases.remove(lease)
      end
      outcomes[i] = require("commands/views").job(job)
      table.insert(context.audited, job.id)
    end
  end
  return { jobs = outcomes, advance = require("features/workflows/steps").due() }
end)
