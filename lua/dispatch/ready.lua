-- Where ready jobs wait: a lane for each queue and task. A queue's heads have the best rank of each
-- source of jobs, as a letter and the task. The letter is "p" for these lanes; features have others.
local KEY = require("runtime/key_names")
local context = require("runtime/context")
local lanes = require("dispatch/lanes")

local prefix = context.prefix

local ready = {}

function ready.lane(queue, task)
  return prefix .. KEY.lane .. queue .. "\t" .. task
end

-- `rank` is nil or false for a source that has nothing.
function ready.set_head(queue, head, rank)
  if rank then
    redis.call("ZADD", prefix .. KEY.heads .. queue, string.format("%d", rank), head)
  else
    redis.call("ZREM", prefix .. KEY.heads .. queue, head)
  end
end

function ready.add(jobs)
  local queue, task = jobs[1].queue, jobs[1].task
  local lowest = lanes.add(ready.lane(queue, task), jobs, true)
  if lowest then redis.call("ZADD", prefix .. KEY.heads .. queue, "LT", string.format("%d", lowest), "p" .. task) end
  require("dispatch/wake").queue(queue)
end

function ready.remove(jobs)
  local queue, task = jobs[1].queue, jobs[1].task
  local fronts = require("dispatch/lane_fronts")
  fronts.remove(ready.lane(queue, task), jobs)
  ready.set_head(queue, "p" .. task, fronts.first(ready.lane(queue, task)))
end

return ready
