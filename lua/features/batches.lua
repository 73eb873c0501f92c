-- Jobs with a batch key gather in a group, one for each queue, task and key. A group ripens when it is
-- full, old or quiet, and is then claimed as a whole; each member stays an ordinary job.
local batch = require("runtime/write_buffer")
local context = require("runtime/context")
local lanes = require("dispatch/lanes")
local policy = require("jobs/policy")
local records = require("jobs/records")
local timers = require("dispatch/timers")

local DEFAULTS = { max_size = 100, max_delay = 60000, grace = 10000 }
local prefix = context.prefix
local touched = {}

local groups = {}

-- A task that is registered, and not as a batch task, takes its jobs one at a time.
function groups.gathers(job)
  local defaults = policy.task(job.task).defaults
  return not defaults or defaults.batch ~= nil
end

-- A key's override beats its queue's, which beats the task's own thresholds.
local function thresholds(queue, task, key)
  local stored = redis.call("HMGET", prefix .. "batches", queue .. "\t" .. key, queue .. "\t")
  local layers = {
    stored[1] and cjson.decode(stored[1]) or {},
    stored[2] and cjson.decode(stored[2]) or {},
    policy.setting(policy.task(task), "batch") or {},
  }
  local found = {}
  for name, default in pairs(DEFAULTS) do
    found[name] = layers[1][name] or layers[2][name] or layers[3][name] or default
  end
  return found
end

-- `group` is "task TAB key".
local function touch(queue, group)
  local name = "group:" .. queue .. "\t" .. group
  touched[name] = { queue, group }
  return name
end

function groups.add(job)
  job.due = context.now
  batch.add("ZADD", touch(job.queue, job.task .. "\t" .. job.x.group), job.seq, job.seq)
end

function groups.remove(job)
  batch.add("ZREM", touch(job.queue, job.task .. "\t" .. job.x.group), job.seq)
end

function groups.ripen(queue, group)
  touch(queue, group)
end

-- The sequence numbers of the ripest group's members, at most `room` of them.
function groups.take(queue, task, room)
  local key = batch.first("ripe:" .. queue .. "\t" .. task)
  local size = math.min(thresholds(queue, task, key).max_size, room)
  return redis.call("ZRANGE", prefix .. "group:" .. queue .. "\t" .. task .. "\t" .. key, 0, size - 1)
end

-- After thresholds change: looks again at some of a queue's groups. Returns true when all are done.
function groups.review(item)
  local found = redis.call("SSCAN", prefix .. "groups:" .. item.queue, item.cursor or "0", "COUNT", 100)
  for _, group in ipairs(found[2]) do touch(item.queue, group) end
  item.cursor = found[1]
  return found[1] == "0", #found[2]
end

local function ripe_at(name, limits)
  if redis.call("ZCARD", prefix .. name) >= limits.max_size then return 0 end
  local first = records.get((batch.first(name))).due
  local last = records.get(redis.call("ZRANGE", prefix .. name, -1, -1)[1]).due
  return math.min(math.min(first, last) + limits.max_delay, math.max(first, last) + limits.grace)
end

local function write(name, queue, group)
  local task, key = string.match(group, "^([^\t]*)\t(.*)$")
  local ripe = "ripe:" .. queue .. "\t" .. task
  local first = batch.first(name)
  local at = first and ripe_at(name, thresholds(queue, task, key))
  batch.add(first and "SADD" or "SREM", "groups:" .. queue, group)
  if at and at <= context.now then
    batch.add("ZADD", ripe, lanes.rank(records.get(first)), key)
  else
    batch.add("ZREM", ripe, key)
  end
  if at and at > context.now then timers.set(queue, "g" .. group, at) else timers.clear(queue, "g" .. group) end
  lanes.restate(queue, "g" .. task, ripe)
  if first then require("dispatch/wake").queue(queue) end
end

function context.writers.groups()
  for name, group in pairs(touched) do
    write(name, group[1], group[2])
    touched[name] = nil
  end
end

return groups
