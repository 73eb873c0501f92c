-- flags: no-writes
-- Finds the jobs that hold some unique keys.
--
-- In: keys (each with key, task and perhaps queue, as an enqueue would have them). Out: holders (queue, task, key).
local context = require("context")

local holders = {}

for _, wanted in ipairs(context.request.keys) do
  local queue = wanted.queue or (require("policy").task(wanted.task).defaults or {}).queue or "default"
  local id = require("unique").holder(queue, wanted.key)
  local job = id and require("records").find(id)
  if job and not require("unique").yields(job) then holders[#holders + 1] = { job.queue, job.task, wanted.key } end
end
return cjson.encode({ holders = holders })
