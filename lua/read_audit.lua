-- flags: no-writes
-- Reads a stretch of the audit trail, newest first.
--
-- In: start, stop (stream ids). Out: entries ({id, entry, jobs}), more.
local context = require("context")

local request, entries = context.request, {}
local COUNT = 100

local newest = redis.call("XREVRANGE", context.prefix .. "audit", request.start, request.stop, "COUNT", COUNT)
for i, found in ipairs(newest) do
  entries[i] = { id = found[1], entry = found[2][2], jobs = found[2][4] }
end
return cjson.encode({ entries = entries, more = #entries == COUNT })
