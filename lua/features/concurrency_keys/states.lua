-- Concurrency keys. A key of a queue has a small document (its pending jobs, and by task its running
-- jobs, its jobs that wait for a retry, those given back with a delay, and the rank of its lane's head),
-- and one lane for each task.
--
-- A task's turns index its keys by when they were last served, so keys take turns. A key at its limit
-- is parked: it leaves the turns, and any change to the key puts it back for another look.
local batch = require("runtime/write_buffer")
local context = require("runtime/context")
local lanes = require("dispatch/lanes")
local policy = require("jobs/policy")

local PENDING = require("jobs/counts").PENDING
local BAND = require("jobs/layout").BAND
local prefix, int = context.prefix, context.int
local cache, touched, next_key = {}, {}, {}

local keys = {}

function keys.get(queue, key)
  local name = queue .. "\t" .. key
  if not cache[name] then
    local stored = redis.call("GET", prefix .. "key:" .. name)
    cache[name] = stored and cmsgpack.unpack(stored)
      or { pending = 0, turn = 0, running = {}, retry = {}, heads = {} }
  end
  return cache[name], name
end

function keys.touch(queue, key)
  local document, name = keys.get(queue, key)
  touched[name] = touched[name] or { queue = queue, key = key, lanes = {} }
  return document, touched[name]
end

local function lane_name(queue, task, key)
  return "lane:" .. queue .. "\t" .. task .. "\t" .. key
end

-- The name of the job's lane, which the caller is about to change.
function keys.lane(job)
  local _, change = keys.touch(job.queue, job.x.key)
  change.lanes[job.task] = true
  return lane_name(job.queue, job.task, job.x.key)
end

local function tally(document, state, job, amount)
  if PENDING[state] then document.pending = document.pending + amount end
  if state == "scheduled" and job.x.deferred then
    state, document.deferred = "deferred", document.deferred or {}
    if job.x.deferred == "hold" then document.holds = (document.holds or 0) + amount end
  elseif state ~= "running" and state ~= "retry" then
    return
  end
  local total = (document[state][job.task] or 0) + amount
  document[state][job.task] = total > 0 and total or nil
end

function keys.move(job, from, to)
  local document = keys.touch(job.queue, job.x.key)
  tally(document, from, job, -1)
  if to and to ~= "scheduled" then job.x.deferred = nil end
  tally(document, to, job, 1)
end

-- `names` is the set of tasks to count, or nil for all.
function keys.total(by_task, names)
  local total = 0
  for task, count in pairs(by_task) do
    if not names or names[task] then total = total + count end
  end
  return total
end

-- A limit of one also keeps the key's jobs in order: nothing passes a job that has begun and waits to
-- run again, or an earlier job in another of its lanes.
local function stops(limit, names, document, task)
  if keys.total(document.running, names) >= limit then return true end
  if limit ~= 1 then return false end
  for other, rank in pairs(document.heads) do
    if (not names or names[other]) and rank < (document.heads[task] or rank) then return true end
  end
  return keys.total(document.retry, names) + keys.total(document.deferred or {}, names) > 0
end

-- Whether a limit holds back this key's lane of `task`.
function keys.held_back(queue, task, key)
  local override = policy.override(task)
  local of_task = override and override.max_per_key or policy.setting(policy.task(task), "max_per_key")
  local of_queue = policy.setting(policy.queue(queue), "max_per_key")
  local document = keys.get(queue, key)
  if (document.holds or 0) > 0 then return true end
  return of_task and stops(of_task, policy.names(task), document, task)
    or of_queue and stops(of_queue, nil, document, task) or false
end

-- The sequence number of the job whose turn it is, or nil if that key had to be parked instead.
function keys.take(queue, task)
  local turns = "turns:" .. queue .. "\t" .. task
  local key = next_key[turns] or batch.first(turns)
  if keys.held_back(queue, task, key) then
    batch.add("ZREM", turns, key)
    lanes.restate(queue, "k" .. task, turns)
    return nil
  end
  context.meta.seq = context.meta.seq + 1
  local document = keys.touch(queue, key)
  document.turn = context.meta.seq
  return int(document.heads[task] % BAND)
end

-- After `take`: the rank of the turn that comes next.
function keys.next_rank(queue, task)
  batch.flush()
  context.writers.keys()
  batch.flush()
  local turns = "turns:" .. queue .. "\t" .. task
  local key, rank = batch.first(turns)
  next_key[turns] = key
  return rank
end

-- After a limit changes: gives some of a queue's keys another look. Returns true when all have had one.
function keys.unpark(item)
  local found = redis.call("ZSCAN", prefix .. "keys:" .. item.queue, item.cursor or "0", "COUNT", 200)
  for i = 1, #found[2], 2 do keys.touch(item.queue, found[2][i]) end
  item.cursor = found[1]
  return found[1] == "0", #found[2]
end

local function write(name, queue, key, changed_lanes)
  local document = cache[name]
  for task in pairs(changed_lanes) do
    local seq, rank = batch.first(lane_name(queue, task, key))
    local line = queue .. "\t" .. task
    document.heads[task] = rank
    if seq then
      batch.add("ZADD", "oldest:" .. line, seq, key)
    else
      batch.add("ZREM", "oldest:" .. line, key)
      batch.add("ZREM", "turns:" .. line, key)
      lanes.restate(queue, "k" .. task, "turns:" .. line)
    end
  end
  for task, rank in pairs(document.heads) do
    local turns, place = "turns:" .. queue .. "\t" .. task, rank % BAND
    batch.add("ZADD", turns, int(rank - place + math.max(place, document.turn)), key)
    lanes.restate(queue, "k" .. task, turns)
    require("dispatch/wake").queue(queue)
  end
  if document.pending > 0 or next(document.running) or next(document.retry) then
    redis.call("SET", prefix .. "key:" .. name, cmsgpack.pack(document))
    batch.add("ZADD", "keys:" .. queue, int(document.pending), key)
  else
    redis.call("DEL", prefix .. "key:" .. name)
    batch.add("ZREM", "keys:" .. queue, key)
  end
end

function context.writers.keys()
  for name, change in pairs(touched) do
    write(name, change.queue, change.key, change.lanes)
    touched[name] = nil
  end
end

return keys
