-- flags: allow-oom
-- An operator's change to some jobs.
--
-- In:  action (see commands/actions) with its own fields; ids; states (the only ones to accept);
--      brief (answer with ids, not views).
-- Out: jobs (a view or a refusal for each id); more (a cascade is left for housekeeping).
-- Events: cancelled, deleted, dead, ready, scheduled, moved, replayed.
local context = require("commands/context")

local request = context.request

local action, views = require("commands/actions")[request.action], require("commands/views")

-- Returns the job, or a refusal. A job that a filter matched and that has moved on since is as good as gone.
local function check(id)
  local job = require("jobs/records").find(id)
  local unwanted = job and request.states and not request.states[views.state(job)]
  if not job or request.brief and unwanted then
    return nil, { reason = "JOB_NOT_FOUND", message = "job not found: " .. id }
  end
  local why, reason = "it is " .. job.state, nil
  if not unwanted then why, reason = action.check(job, request) end
  if not why then return job end
  local message = "cannot " .. request.action .. " job " .. id .. ": " .. why
  return nil, { reason = reason or "WRONG_STATE", message = message }
end

return require("runtime/idempotency")(function()
  local jobs, answers, chosen, seen = {}, {}, {}, {}
  context.audited = {}
  require("jobs/records").find_ahead(request.ids)
  for i, id in ipairs(request.ids) do
    local job, refusal = check(id)
    answers[i], chosen[i] = refusal or { id = id }, job
    if job and not seen[job] then jobs[#jobs + 1], context.audited[#jobs + 1], seen[job] = job, id, true end
  end
  local before = request.action == "delete" and not request.brief
  for i, job in pairs(before and chosen or {}) do answers[i] = views.job(job) end
  action.apply(jobs, request)
  for i, job in pairs(not (before or request.brief) and chosen or {}) do answers[i] = views.job(job) end
  if not jobs[1] then request.audit = nil end
  require("runtime/commit").indexes()
  return { jobs = answers, more = require("runtime/continuations").waiting() }, nil, not jobs[1]
end)
