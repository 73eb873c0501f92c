-- flags: no-writes
-- Finds the jobs that hold some unique keys.
--
-- In: keys (each with key, task and perhaps queue, as an enqueue would have them). Out: holders (queue, task, key).
local context = require("runtime/context")

local holders = {}

for _, wanted in ipairs(context.request.keys) do
  local queue = wanted.queue or (require("jobs/policy").task(wanted.task).defaults or {}).queue or "default"
  local id = require("features/unique").holder(queue, wanted.key)
  local job = id and require("jobs/records").find(id)
  if job and not require("features/unique").yields(job) then
    holders[#holders + 1] = { job.queue, job.task, wanted.key }
  end
end
return cjson.encode({ holders = holders })
