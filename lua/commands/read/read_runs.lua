-- flags: no-writes
-- Reads a stretch of workflow runs, newest first.
--
-- In: limit; optionally before (a cursor), workflow, status. Out: runs, cursor (absent at the end).
local KEY = require("runtime/key_names")
local context = require("runtime/context")

local request, found, cursor = context.request, {}, nil
local from = request.before and "(" .. request.before or "+inf"
local listed = redis.call("ZRANGE", context.prefix .. KEY.runs .. "all", from,
  "-inf", "BYSCORE", "REV", "LIMIT", 0, context.STEP + 1, "WITHSCORES")

for i = 1, #listed, 2 do
  if #found == request.limit or i > 2 * context.STEP then
    cursor = listed[i - 1]
    break
  end
  local run = require("features/workflows/runs").snapshot(listed[i])
  if (request.workflow or run.workflow) == run.workflow and (request.status or run.status) == run.status then
    found[#found + 1] = run
  end
end
return cjson.encode({ runs = found, cursor = cursor })
