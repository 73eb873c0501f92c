-- Creates jobs.
--
-- In:  runs (see dispatch/submit); atomic (all or nothing); patient (the sender waits for room);
--      defaults (by task, registered where none are).
-- Out: the verdicts of the jobs that were not simply created, by index.
-- Events: enqueued; started (it was handed to an idle worker);
--      scheduled (a debounced job waits afresh); dead (dropped by the quota); cancelled
--      (a dependency had already failed).
local request = require("commands/context").request

return require("runtime/idempotency")(function()
  local fresh = {}
  for name, defaults in pairs(request.defaults or fresh) do
    local document = require("jobs/policy").task(name)
    if not document.defaults then document.defaults, fresh[#fresh + 1] = defaults, name end
  end
  local verdicts = require("dispatch/submit")(request.runs, request.atomic, request.patient)
  for _, name in ipairs(fresh) do require("features/registration").set(name, request.defaults[name]) end
  if not next(verdicts) then return nil end
  local accepted = 0
  for i = 1, #request.runs do accepted = accepted + (request.runs[i].count or 1) end
  for _, verdict in pairs(verdicts) do
    if verdict.reason and not verdict.drop then accepted = accepted - 1 end
  end
  return verdicts, nil, accepted == 0
end)
