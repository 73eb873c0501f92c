-- Jobs with a batch key gather in a group, one for each queue, task and key. A group ripens when it is
-- full, old or quiet, and is then claimed as a whole; each member stays an ordinary job.
local KEY = require("runtime/key_names")
local calls = require("runtime/calls")
local commit = require("runtime/commit")
local context = require("runtime/context")
local policy = require("jobs/policy")
local records = require("jobs/records")

local DEFAULTS = { max_size = 100, max_delay = 60000, grace = 10000 }
local MAX_BYTES = 4194304
local prefix = context.prefix
local touched = {}

local batches = { keeps = "aggregating" }

-- A task that is registered, and not as a batch task, takes its jobs one at a time. A job that may have
-- crashed its batch runs as a batch of one.
function batches.waits(job, state)
  local defaults = policy.task(job.task).defaults
  return state == "ready" and not job.extras.isolate and (not defaults or defaults.batch) and "aggregating"
end

-- A key's override beats its queue's, which beats the task's own thresholds.
local function thresholds(queue, task, key)
  local stored = redis.call("HMGET", prefix .. KEY.batches, queue .. "\t" .. key, queue .. "\t")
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

local function ripe_at(name, limits)
  if redis.call("ZCARD", name) >= limits.max_size then return 0 end
  local first = records.get((calls.first(name))).due
  local last = records.get(redis.call("ZRANGE", name, -1, -1)[1]).due
  return math.min(math.min(first, last) + limits.max_delay, math.max(first, last) + limits.grace)
end

-- Files a group as ripe, or under a timer. `group` is "task TAB key". Returns the rank of its task's ripest.
local function file(name, queue, group)
  local task, key = string.match(group, "^([^\t]*)\t(.*)$")
  local ripe, timers = prefix .. KEY.ripe .. queue .. "\t" .. task, require("dispatch/timers")
  local first = calls.first(name)
  local at = first and ripe_at(name, thresholds(queue, task, key))
  redis.call(first and "SADD" or "SREM", prefix .. KEY.groups .. queue, group)
  if at and at <= context.now then
    redis.call("ZADD", ripe, calls.int(require("dispatch/lanes").rank(records.get(first))), key)
    require("dispatch/wake").queue(queue)
  else
    redis.call("ZREM", ripe, key)
  end
  if at and at > context.now then timers.set(queue, "g" .. group, at) else timers.clear(queue, "g" .. group) end
  local _, rank = calls.first(ripe)
  require("dispatch/ready").set_head(queue, "g" .. task, rank)
  return rank
end

local function write()
  for name, group in pairs(touched) do
    file(name, group[1], group[2])
    touched[name] = nil
  end
end

local function touch(queue, group)
  local name = prefix .. KEY.group .. queue .. "\t" .. group
  touched[name] = { queue, group }
  commit.index(write)
  return name
end
batches.fall_due = touch

local function change(command, jobs)
  local by_key = {}
  for _, job in ipairs(jobs) do
    local arguments = by_key[job.extras.group] or {}
    by_key[job.extras.group], arguments[#arguments + 1] = arguments, job.seq
    if command == "ZADD" then arguments[#arguments + 1], job.due = job.seq, context.now end
  end
  for key, arguments in pairs(by_key) do
    calls.many(command, touch(jobs[1].queue, jobs[1].task .. "\t" .. key), arguments)
  end
end

function batches.add(jobs)
  change("ZADD", jobs)
end

function batches.remove(jobs)
  change("ZREM", jobs)
end

-- Whether each member of this task's groups runs by itself, and so takes a slot and counts against limits.
-- An order may have members (true if they do) and whole (a set of tasks whose groups do not, even so).
local function runs_singly(task, order)
  if order.members then return not (order.whole and order.whole[task]) end
  return not policy.setting(policy.task(task), "batch")
end

-- As a source; see dispatch/candidates. It takes the ripest group.
function batches.take(source, view, wish, seqs)
  local queue, task = source.queue, source.task
  local key, singly = calls.first(prefix .. KEY.ripe .. queue .. "\t" .. task), runs_singly(task, wish.order)
  local name, size = prefix .. KEY.group .. queue .. "\t" .. task .. "\t" .. key, thresholds(queue, task, key).max_size
  local members, bytes = {}, 0
  local most = math.min(size, singly and wish.starts or wish.jobs)
  for _, job in ipairs(records.load(redis.call("ZRANGE", name, 0, most - 1))) do
    if bytes >= MAX_BYTES then break end
    members[#members + 1], bytes = job.seq, bytes + (job.extras.payload_blob and 0 or job.size)
  end
  table.insert(seqs.groups, { #seqs, #members })
  for _, seq in ipairs(members) do seqs[#seqs + 1] = seq end
  calls.many("ZREM", name, members)
  view.rerank(view, source, file(name, queue, task .. "\t" .. key))
  -- The next group could be cut short for want of room in the reply.
  view.cut = #seqs >= context.STEP
  return #members, singly and #members or 1
end

-- After thresholds change: looks again at some of a queue's groups. Returns true when all are done.
function batches.review(item)
  local found = redis.call("SSCAN", prefix .. KEY.groups .. item.queue, item.cursor or "0", "COUNT", 100)
  for _, group in ipairs(found[2]) do touch(item.queue, group) end
  item.cursor = found[1]
  return found[1] == "0", #found[2]
end

return batches
