-- flags: allow-oom
-- Reads jobs, and has the later events of those that have not ended sent to an inbox.
--
-- In:  ids; inbox; result, history (see view.many).
-- Out: jobs (views of those that exist), now, trimmed (the creation time of the newest trimmed job).
local KEY = require("runtime/key_names")
local context = require("runtime/context")
local records = require("jobs/records")

local request, found = context.request, {}

for _, id in ipairs(request.ids) do
  local job = records.find(id)
  if job then
    found[#found + 1] = job
    if job.finished == 0 then
      records.extras(job).watched = true
      redis.call("SADD", context.prefix .. KEY.watchers .. job.seq, request.inbox)
    end
  end
end
local views, bodies = require("commands/views").many(found, request)
if #found > 0 then require("runtime/commit").all(true) end
local trimmed = #found < #request.ids and tonumber(redis.call("HGET", KEYS[1], "trimmed")) or nil
return { cjson.encode({ jobs = views, now = context.now, trimmed = trimmed }), bodies }
