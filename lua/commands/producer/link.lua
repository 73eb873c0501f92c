-- Builds a flow that is too large for one script. Its first jobs wait for a gate, a blocked job that
-- expires; so if the producer dies before opening it, all that was written is cancelled.
--
-- In: id and parents (more ids for a blocked job to wait for), or open (the id of the gate).
-- Events: ready.
local context = require("commands/context")
local records = require("jobs/records")

local request = context.request

local function blocked(id)
  local job = records.find(id)
  if not job or job.state ~= "blocked" then
    context.refuse("WRONG_STATE", "the flow was cancelled while it was being submitted")
  end
  return job
end

return require("runtime/idempotency")(function()
  local dependencies = require("features/dependencies")
  if request.open then
    local gate = blocked(request.open)
    dependencies.release(gate)
    return require("jobs/transitions").delete({ gate }, "deleted")
  end
  records.find_ahead(request.parents)
  local child, parents, edges = blocked(request.id), {}, {}
  for i, id in ipairs(request.parents) do parents[i] = blocked(id) end
  dependencies.link(child, parents, edges)
  dependencies.store(edges)
end)
