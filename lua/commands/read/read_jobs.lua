-- flags: no-writes
-- Reads jobs by id.
--
-- In:  ids; payload, result, history (see view.many); served (say whether a worker knows each job).
-- Out: jobs (views of those that exist), trimmed (the creation time of the newest trimmed job).
local context = require("runtime/context")
local view = require("commands/views")

local request, found = context.request, {}

for _, id in ipairs(request.ids) do found[#found + 1] = require("jobs/records").find(id) or nil end
local views, bodies = view.many(found, request)
for _, seen in ipairs(request.served and views or {}) do seen.served = view.served(seen.queue, seen.task) end
local trimmed = #found < #request.ids and tonumber(redis.call("HGET", KEYS[1], "trimmed")) or nil
return { cjson.encode({ jobs = views, trimmed = trimmed }), bodies }
