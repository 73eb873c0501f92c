-- How an attempt ends. Each function takes a running job whose claim the caller has checked.
local context = require("runtime/context")
local jobs = require("jobs/transitions")
local metrics = require("jobs/metrics")
local records = require("jobs/records")

local prefix = context.prefix
local HISTORY = 20
local TOLD_BYTES = 4096
-- A job is dead-lettered for killing its process only once it has done so alone.
local MAX_CRASHES = 3
local MAX_LOST = 10

local outcome = {}

-- Whether this claim is the job's current one.
function outcome.holds(job, lease, claim)
  return job and job.state == "running" and job.claim == claim and job.lease == lease
end

-- `blob` names a large result that was written outside Lua, and `size` is its length.
function outcome.complete(job, result, blob, size)
  if blob then
    if redis.call("PERSIST", prefix .. "blob:" .. blob) == 0 then
      return outcome.lose(job, "its result was gone from Redis before it could be recorded")
    end
    records.extras(job).result_blob = blob
  elseif result and result ~= "" then
    records.put("results:", job, result)
    size = #result
  end
  if not blob and (size or 0) <= TOLD_BYTES then job.result = result or "" end
  if size then job.size, job.returned = job.size + size, true end
  if job.x then job.x.cancel, job.x.error, job.x.isolate = nil, nil, nil end
  metrics.attempt(job)
  metrics.outcome(job, "complete")
  jobs.move(job, "complete", "completed")
end

-- An entry of the history is a line of JSON, then the opaque traceback.
local function remember(job, message, traceback)
  local x, key = records.extras(job), prefix .. "errors:" .. job.seq
  local entry = cjson.encode({ at = context.now, attempt = job.retries, lease = job.lease, error = message })
    .. "\n" .. (traceback or "")
  x.error, x.errors, job.size = message, true, job.size + #entry
  if redis.call("RPUSH", key, entry) > HISTORY then job.size = job.size - #redis.call("LPOP", key) end
  return x
end

local function backoff(job)
  local retry = require("jobs/policy").option(job, "retry")
  local factor = retry.strategy == "exponential" and 2 ^ math.min(job.retries, 60)
    or retry.strategy == "linear" and job.retries + 1 or 1
  local delay = math.min(retry.base * factor, retry.cap)
  return math.ceil(retry.jitter and delay * (0.5 + math.random() / 2) or delay)
end

local function stop(job, state)
  job.x.cancel = nil
  metrics.outcome(job, state)
  jobs.move(job, state, state)
end

-- Spends a retry. `fatal` skips those that are left, and `delay` replaces the backoff.
function outcome.fail(job, message, traceback, fatal, delay)
  local x = remember(job, message, traceback)
  metrics.attempt(job)
  if x.cancel then return stop(job, "cancelled") end
  if fatal or job.retries >= require("jobs/policy").option(job, "max_retries") then return stop(job, "dead") end
  if x.superseded then return jobs.abandon(job, "cancelled", x.superseded) end
  job.due = require("dispatch/timers").after(delay or backoff(job))
  job.retries = job.retries + 1
  metrics.outcome(job, "retry")
  jobs.move(job, "retry", "retrying")
end

-- Gives the job back at no cost to it. With `hold`, its concurrency key waits out the delay too.
function outcome.release(job, delay, hold)
  local x = job.x or {}
  if x.cancel then return jobs.abandon(job, "cancelled", "cancelled while running") end
  if x.superseded then return jobs.abandon(job, "cancelled", x.superseded) end
  if delay then
    job.due = require("dispatch/timers").after(delay)
    if x.key then x.deferred = hold and "hold" or true end
  end
  jobs.admit(job, "released")
end

-- The delivery was lost, which is counted apart from retries. `crashed` says that the job was running
-- when its process died, and `alone` that it had the process to itself.
function outcome.lose(job, cause, crashed, alone, delay)
  local x = remember(job, cause)
  x.lost = (x.lost or 0) + 1
  if crashed then x.crashes = (x.crashes or 0) + 1 end
  if x.cancel then return stop(job, "cancelled") end
  if alone and x.crashes >= MAX_CRASHES or x.lost >= MAX_LOST then return stop(job, "dead") end
  -- A job that takes its whole machine down is never seen to crash, only to be lost again.
  x.isolate = crashed or x.lost >= 3 or x.isolate
  outcome.release(job, delay)
end

-- Applies a claimer's report: its kind, and the fields of that kind. `body` indexes ARGV.
function outcome.apply(job, report)
  local body = report.body and ARGV[report.body]
  if report.kind == "complete" then
    outcome.complete(job, body, report.blob, report.size)
  elseif report.kind == "fail" then
    outcome.fail(job, report.error, body, report.fatal, report.delay)
  elseif report.kind == "crash" then
    outcome.lose(job, report.error, true, report.alone)
  elseif report.kind == "lose" then
    outcome.lose(job, report.error, false, false, report.delay)
  else
    outcome.release(job, report.delay, report.hold)
  end
end

return outcome
