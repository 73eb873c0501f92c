-- The context, for a script that moves jobs. It hands the lower layers what they need from the higher.
local context = require("runtime/context")

-- The module that indexes jobs in this state, with add(jobs) and remove(jobs).
function context.place(state)
  if state == "ready" then return require("dispatch/ready") end
  if state == "running" then return require("dispatch/held") end
  if state == "complete" or state == "cancelled" or state == "dead" then return require("jobs/retention") end
  if state == "scheduled" or state == "retry" then return require("dispatch/timers") end
end

function context.features()
  return require("features/index")
end

-- Does housekeeping if it is due. A sweep in the future means that the clock has gone back.
function context.tidy()
  local meta = context.meta
  if context.now >= meta.chores or math.abs(context.now - meta.swept) >= 1000 then
    require("dispatch/housekeeping")()
  end
  require("runtime/commit").indexes()
end

return context
