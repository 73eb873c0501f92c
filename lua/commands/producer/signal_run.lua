-- Gives a run a signal, which is kept until a step waits for it.
--
-- In: id, type, event (JSON); the body is the signal's data.
local context = require("runtime/context")
local runs = require("features/workflows/runs")

local request = context.request
local MAX_KEPT = 100

return require("runtime/idempotency")(function()
  local run = runs.snapshot(request.id) or context.refuse("NOT_FOUND", "run not found: " .. request.id)
  if run.finished then context.refuse("WRONG_STATE", "run " .. run.id .. " has ended: it is " .. run.status) end
  local signals, event = cjson.decode(run.signals or "[]"), cjson.decode(request.event)
  if #signals >= MAX_KEPT then
    context.refuse("QUEUE_FULL", "run " .. run.id .. " already keeps " .. MAX_KEPT .. " signals that no step has taken")
  end
  local field = "signal:" .. run.events
  signals[#signals + 1], event.at = { type = request.type, at = context.now, field = field }, context.now
  require("features/workflows/steps").tell(run.id, "signals", cjson.encode(signals), field, ARGV[4])
  runs.record(run.id, { cjson.encode(event) })
end)
