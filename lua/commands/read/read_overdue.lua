-- flags: no-writes
-- Counts a stretch of a queue's jobs that have fallen due, and that no claimer has made ready yet.
--
-- In:  queue, offset.
-- Out: counts (by "task TAB state"), ages (by task, in ms), read (how many timers that was), total.
local KEY = require("runtime/key_names")
local context = require("runtime/context")

local key, now = context.prefix .. KEY.due .. context.request.queue, string.format("%d", context.now)
local due = redis.call("ZRANGE", key, "-inf", now, "BYSCORE", "LIMIT", context.request.offset, 2 * context.STEP)
local seqs, counts, ages = {}, {}, {}
for _, member in ipairs(due) do seqs[#seqs + 1] = tonumber(member) and member end
for _, job in ipairs(require("jobs/records").load(seqs)) do
  local name = job.task .. "\t" .. job.state
  counts[name], ages[job.task] = (counts[name] or 0) + 1, ages[job.task] or context.now - job.due
end
return cjson.encode({ counts = counts, ages = ages, read = #due, total = redis.call("ZCOUNT", key, "-inf", now) })
