-- Creates jobs.
--
-- In:  runs (see submit); atomic (all or nothing); patient (the sender waits for room); plain (one
--      run that uses no feature and needs no check); defaults (by task, registered where none are).
-- Out: the verdicts of the jobs that were not simply created, by index.
-- Events: enqueued; scheduled (a debounced job waits afresh); dead (dropped by the quota); cancelled
--      (a dependency had already failed).
local context = require("runtime/context")
local receipt = require("runtime/idempotency")

local request = context.request

if request.plain and not context.quota then
  local reply = require("dispatch/append")(request.runs[1])
  if reply then return reply end
end

return receipt.once(function()
  local fresh = {}
  for name, defaults in pairs(request.defaults or {}) do
    local document = require("jobs/policy").task(name)
    if not document.defaults then document.defaults, fresh[#fresh + 1] = defaults, name end
  end
  local verdicts = require("dispatch/submit").runs(request.runs, 4, request.atomic, request.patient)
  for _, name in ipairs(fresh) do require("features/registration").set(name, request.defaults[name]) end
  return verdicts
end)
