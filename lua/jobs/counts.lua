-- How many jobs are in each state. A field of the counts hash is "queue TAB task TAB state"; the
-- running totals that limits read leave the task or the queue empty.
local batch = require("runtime/write_buffer")
local context = require("runtime/context")

local key, meta = context.prefix .. "counts", context.meta
local PENDING = { ready = true, scheduled = true, blocked = true, aggregating = true }
local deltas = {}

local counts = { PENDING = PENDING }

-- Either state may be nil, for a job that is being created or removed. `count` is for several like it.
function counts.move(job, from, to, count)
  count = count or 1
  local tasks = deltas[job.queue]
  if not tasks then
    tasks = {}
    deltas[job.queue] = tasks
  end
  local states = tasks[job.task]
  if not states then
    states = {}
    tasks[job.task] = states
  end
  if from then
    states[from] = (states[from] or 0) - count
    if from == "running" then meta.running = meta.running - count
    elseif PENDING[from] then meta.pending = meta.pending - count end
  end
  if to then
    states[to] = (states[to] or 0) + count
    if to == "running" then meta.running = meta.running + count
    elseif PENDING[to] then meta.pending = meta.pending + count end
  end
end

-- Running jobs of a queue or of a task (pass "" for the other), this script's changes included.
function counts.running(queue, task)
  local total = tonumber(redis.call("HGET", key, queue .. "\t" .. task .. "\trunning")) or 0
  for changed_queue, tasks in pairs(deltas) do
    for changed_task, states in pairs(tasks) do
      if changed_queue == queue or changed_task == task then total = total + (states.running or 0) end
    end
  end
  return total
end

-- Adds `amounts` to the fields of a hash, and removes those that reach zero.
function counts.bump(name, amounts)
  local fields, emptied = {}, {}
  for field, amount in pairs(amounts) do
    if amount ~= 0 then fields[#fields + 1] = field end
  end
  for first = 1, #fields, 2000 do
    local old = redis.call("HMGET", context.prefix .. name, unpack(fields, first, math.min(first + 1999, #fields)))
    for i = 1, #old do
      local field = fields[first + i - 1]
      local total = (tonumber(old[i]) or 0) + amounts[field]
      if total == 0 then emptied[#emptied + 1] = field else batch.add("HSET", name, field, context.int(total)) end
    end
  end
  for _, field in ipairs(emptied) do batch.add("HDEL", name, field) end
end

function context.writers.counts()
  local amounts = {}
  for queue, tasks in pairs(deltas) do
    for task, states in pairs(tasks) do
      for state, delta in pairs(states) do amounts[queue .. "\t" .. task .. "\t" .. state] = delta end
      if states.running then
        local of_queue, of_task = queue .. "\t\trunning", "\t" .. task .. "\trunning"
        amounts[of_queue] = (amounts[of_queue] or 0) + states.running
        amounts[of_task] = (amounts[of_task] or 0) + states.running
      end
    end
  end
  counts.bump("counts", amounts)
end

return counts
