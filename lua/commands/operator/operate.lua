-- flags: allow-oom
-- An operator's change to some jobs.
--
-- In:  action (see lib/actions) with its own fields; ids; states (the only ones to accept);
--      brief (answer with ids, not views).
-- Out: jobs (a view or a refusal for each id); more (a cascade is left for housekeeping).
-- Events: cancelled, deleted, dead, ready, scheduled, moved, replayed.
local context = require("runtime/context")

local request = context.request

return require("runtime/idempotency").once(function()
  local act, records, outcomes = require("commands/actions")[request.action], require("jobs/records"), {}
  context.audited = {}
  records.find_ahead(request.ids)
  for i, id in ipairs(request.ids) do
    local job = records.find(id)
    -- A job that a filter matched and that has moved on since is as good as gone.
    if not job or request.brief and request.states and not request.states[job.state] then
      outcomes[i] = { reason = "JOB_NOT_FOUND", message = "job not found: " .. id }
    else
      local why, reason
      if request.states and not request.states[job.state] then
        why = "it is " .. job.state
      else
        why, reason = act(job, request, i)
      end
      if why then
        local message = "cannot " .. request.action .. " job " .. id .. ": " .. why
        outcomes[i] = { reason = reason or "WRONG_STATE", message = message }
      else
        outcomes[i] = request.brief and { id = id } or require("commands/views").job(job)
        table.insert(context.audited, id)
      end
    end
  end
  if #context.audited == 0 then request.audit = nil end
  require("runtime/commit").indexes()
  return { jobs = outcomes, more = redis.call("EXISTS", context.prefix .. "work") == 1 }
end)
