-- Lets the work that drains a full Redis go on, within a bound.
--
-- While Redis is full, what scripts add and remove is summed in `meta.overrun`. Past half the allowance,
-- the tasks that have been seen to leave something behind are not claimed, while those that free memory
-- still are. Past all of it, jobs enqueue nothing more.
local KEY = require("runtime/key_names")
local context = require("runtime/context")

local ALLOWANCE = 4194304
-- What a small job takes besides its bodies. Any more, and removing such jobs would seem to free what it does not.
local JOB_BYTES = 240
local key, meta = context.prefix .. KEY.growing, context.meta

local headroom = {}

-- `bytes` is negative for what was freed. Redis is still full, so nothing is owed to us.
function headroom.spend(bytes)
  meta.overrun = math.max(1, meta.overrun + bytes)
end

-- For a job that is created, or with -1 deleted.
function headroom.count(job, sign)
  headroom.spend(sign * (job.size + JOB_BYTES))
end

-- The job has left something that trimming cannot remove.
function headroom.blame(job)
  redis.call("SADD", key, job.task)
end

function headroom.exhausted()
  return meta.overrun > ALLOWANCE
end

-- The tasks that must wait for memory.
function headroom.waiting()
  return meta.overrun > ALLOWANCE / 2 and redis.call("SMEMBERS", key) or {}
end

-- Has a claim's order skip them. Returns them, or nil if there are none.
function headroom.hold_back(order)
  local tasks = headroom.waiting()
  for _, task in ipairs(tasks) do
    order.skip = order.skip or {}
    order.skip[task] = true
  end
  return tasks[1] and tasks
end

-- Redis has room again.
function headroom.reset()
  meta.overrun = 0
  redis.call("DEL", key)
end

return headroom
