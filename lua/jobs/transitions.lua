-- The state machine. Every change of state goes through `move`, which takes the job out of the index
-- of its old state, puts it in that of the new one, and keeps counts and events in step.
--
--   ready        its lane                 running    its lease's held set
--   scheduled    the queue's due set      complete   a finished set (see retention)
--   retry        the queue's due set      cancelled  a finished set
--   blocked      its parents' edges       dead       the dead letters
--   aggregating  its group
local batch = require("runtime/write_buffer")
local context = require("runtime/context")
local counts = require("jobs/counts")
local events = require("jobs/events")
local records = require("jobs/records")

local changed = records.changed
local ENDED = { complete = true, cancelled = true, dead = true }

local jobs = { ENDED = ENDED }

local held = {
  add = function(job) batch.add("SADD", "held:" .. job.lease, job.seq) end,
  remove = function(job)
    batch.add("SREM", "held:" .. job.lease, job.seq)
    if context.meta.starved == 1 then require("dispatch/limits").slot_freed() end
  end,
}
local MODULES = {
  ready = "dispatch/lanes", scheduled = "dispatch/timers", retry = "dispatch/timers", aggregating = "features/batches",
  complete = "jobs/retention", cancelled = "jobs/retention", dead = "jobs/retention",
}
local places = { running = held }

local function place(state)
  if MODULES[state] then places[state] = require(MODULES[state]) end
  return places[state]
end

local function waits(state)
  return state and state ~= "running" and not ENDED[state]
end

-- What only jobs with extras pay for. `to` is nil when the job is being removed.
local function follow(job, x, from, to)
  if x.key then require("features/concurrency_keys/states").move(job, from, to) end
  if x.unique then require("features/unique").move(job, to) end
  if x.expires_at and waits(from) ~= waits(to) then
    if waits(to) then
      batch.add("ZADD", "expiry", context.int(x.expires_at), job.seq)
      context.remind(x.expires_at)
    else
      batch.add("ZREM", "expiry", job.seq)
    end
  end
end

local function shift(job, to)
  local from = job.state
  if from then
    local old = places[from] or place(from)
    if old then old.remove(job) end
  end
  counts.move(job, from, to)
  if job.x then follow(job, job.x, from, to) end
end

-- Takes a job out of its state, for a change to what places it (its queue, say). Follow with `move`.
function jobs.lift(job)
  shift(job, nil)
  job.state = nil
end

function jobs.move(job, to, event)
  shift(job, to)
  job.state, changed[job.seq] = to, job
  local ended = ENDED[to]
  job.finished = ended and context.now or 0
  local new = places[to] or place(to)
  if new then new.add(job) end
  events.add(job, event)
  if ended and job.x and (job.x.children or job.x.inputs) then require("features/dependencies").ended(job, to) end
  if ended and job.x and job.x.run then require("features/workflows/steps").ended(job, to) end
end

-- Puts a job wherever it has to wait now. One that may have crashed its batch runs as a batch of one.
function jobs.admit(job, event)
  local x, state = job.x, "ready"
  if x and x.waiting then
    state = "blocked"
  elseif job.due > context.now then
    state = "scheduled"
  elseif x and x.group and not x.isolate and require("features/batches").gathers(job) then
    state = "aggregating"
  end
  jobs.move(job, state, event)
end

-- Ends a job for a reason that is not an attempt's failure.
function jobs.abandon(job, state, reason)
  local x = records.extras(job)
  x.error, x.cancel = reason, nil
  require("jobs/metrics").outcome(job, state)
  jobs.move(job, state, state)
end

-- Removes a job for good. `event` is nil for a trimmed job, which is not news.
function jobs.delete(job, event)
  shift(job, nil)
  if event then events.add(job, event) end
  if job.x and (job.x.children or job.x.inputs) then require("features/dependencies").ended(job, "deleted") end
  if job.x and job.x.run then require("features/workflows/steps").ended(job, "deleted") end
  records.delete(job)
end

return jobs
