-- Ready jobs wait in lanes: one sorted set for each queue, task and concurrency key, ordered by rank.
-- A queue's heads index the best rank of each task: "p" + task for its plain lane, "k" + task for
-- its keyed lanes (see keys), and "g" + task for its ripe groups (see groups).
local batch = require("runtime/write_buffer")
local context = require("runtime/context")

local BAND = require("jobs/layout").BAND
local int = context.int
local names, stale = {}, {}

local lanes = {}

function lanes.rank(job)
  return job.priority == 0 and job.seq or int(job.seq - job.priority * BAND)
end

-- Has the head "kind + task" recomputed from the sorted set `name` at the next commit.
function lanes.restate(queue, head, name)
  stale[name] = { queue, head }
end

local function plain(job)
  local tasks = names[job.queue]
  if not tasks then
    tasks = {}
    names[job.queue] = tasks
  end
  local name = tasks[job.task]
  if not name then
    name = "lane:" .. job.queue .. "\t" .. job.task
    tasks[job.task] = name
  end
  if not stale[name] then stale[name] = { job.queue, "p" .. job.task } end
  return name
end

function lanes.add(job)
  batch.add("ZADD", job.x and job.x.key and require("features/concurrency_keys/states").lane(job) or plain(job), lanes.rank(job), job.seq)
  require("dispatch/wake").queue(job.queue)
end

function lanes.remove(job)
  batch.add("ZREM", job.x and job.x.key and require("features/concurrency_keys/states").lane(job) or plain(job), job.seq)
end

function context.writers.lanes()
  batch.flush()
  local emptied = {}
  for name, head in pairs(stale) do
    local _, rank = batch.first(name)
    if rank then batch.add("ZADD", "heads:" .. head[1], int(rank), head[2]) else emptied[#emptied + 1] = head end
    stale[name] = nil
  end
  for _, head in ipairs(emptied) do batch.add("ZREM", "heads:" .. head[1], head[2]) end
  batch.flush()
end

return lanes
