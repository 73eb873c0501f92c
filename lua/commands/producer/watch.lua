-- flags: allow-oom
-- Reads jobs, and has the later events of those that have not ended sent to an inbox.
--
-- In:  ids; inbox; result, history (see view.many).
-- Out: jobs (views of those that exist), unread (the ids of those that the reply had no room for), now,
--      trimmed (the creation time of the newest trimmed job).
local KEY = require("runtime/key_names")
local context = require("runtime/context")
local records = require("jobs/records")

local request, found = context.request, {}

if request.ids[2] then records.find_ahead(request.ids) end
for _, id in ipairs(request.ids) do
  local job = records.find(id)
  if job then
    found[#found + 1] = job
    if job.finished == 0 then
      if not (job.extras and job.extras.watched) then records.edit(job).watched = true end
      redis.call("SADD", context.prefix .. KEY.watchers .. job.seq, request.inbox)
    end
  end
end
request.max_bytes = 4194304
local views, bodies = require("commands/views").many(found, request)
local unread = {}
for i, job in ipairs(found) do
  if not views[i] then
    unread[#unread + 1] = job.id
  elseif job.extras and job.extras.awaited and not require("jobs/options").of(job, "result_ttl") then
    -- Its waiter has come, and needs only a moment more for a result that has a key of its own.
    local ends = context.now + require("jobs/retention").TOLD_MS
    redis.call("ZADD", context.prefix .. KEY.promised, "LT", string.format("%d", ends), job.seq)
  end
end
if #found > 0 then require("runtime/commit").all(true) end
local trimmed = #found < #request.ids and tonumber(redis.call("HGET", KEYS[1], "trimmed")) or nil
return { cjson.encode({ jobs = views, unread = unread, now = context.now, trimmed = trimmed }), bodies }
