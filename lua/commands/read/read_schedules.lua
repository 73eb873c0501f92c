-- flags: no-writes
-- Reads one schedule with its payload, or a stretch of them all.
--
-- In: name, or cursor. Out: now, schedules (views), cursor ("0" at the end).
local KEY = require("runtime/key_names")
local context = require("runtime/context")
local schedules = require("features/schedules/documents")

local request, views = context.request, {}

if request.name then
  local schedule = schedules.get(request.name)
  views[1] = schedule and schedules.view(schedule)
  return { cjson.encode({ now = context.now, schedules = views }), { schedules.payload(request.name) or "" } }
end

local found = redis.call("HSCAN", context.prefix .. KEY.schedules, request.cursor, "COUNT", 200)
for i = 2, #found[2], 2 do views[#views + 1] = schedules.view(cjson.decode(found[2][i])) end
return cjson.encode({ now = context.now, schedules = views, cursor = found[1] })
