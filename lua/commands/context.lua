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

return context
