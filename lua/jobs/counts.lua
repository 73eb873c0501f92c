-- How many jobs are in each state. A field of the counts hash is "queue TAB task TAB state"; the
-- running totals that limits read leave the task or the queue empty.
local KEY = require("runtime/key_names")
local commit = require("runtime/commit")
local context = require("runtime/context")

local key, meta = context.prefix .. KEY.counts, context.meta
local PENDING = { ready = true, scheduled = true, blocked = true, aggregating = true }
local deltas = {}

local counts = { PENDING = PENDING }

local function write()
  for field, delta in pairs(deltas) do
    if delta ~= 0 and redis.call("HINCRBY", key, field, delta == 1 and "1" or delta) == 0 then
      redis.call("HDEL", key, field)
    end
  end
end

local function add(job, state, count)
  local field = job.queue .. "\t" .. job.task .. "\t" .. state
  deltas[field] = (deltas[field] or 0) + count
  if PENDING[state] then
    meta.pending = meta.pending + count
  elseif state == "running" then
    local of_queue, of_task = job.queue .. "\t\trunning", "\t" .. job.task .. "\trunning"
    deltas[of_queue], deltas[of_task] = (deltas[of_queue] or 0) + count, (deltas[of_task] or 0) + count
    meta.running = meta.running + count
  end
end

-- For `count` jobs like this one.
function counts.move(job, from, to, count)
  if from then add(job, from, -count) end
  if to and to ~= "deleted" then add(job, to, count) end
  commit.last(write)
end

-- Running jobs of a queue or of a task (pass "" for the other), this script's changes included.
function counts.running(queue, task)
  local field = queue .. "\t" .. task .. "\trunning"
  return (tonumber(redis.call("HGET", key, field)) or 0) + (deltas[field] or 0)
end

return counts
