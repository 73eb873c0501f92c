-- What an operator can do to one job. Each action returns nothing, or why it refuses and perhaps a reason code.
local context = require("runtime/context")
local jobs = require("jobs/transitions")
local records = require("jobs/records")

local ENDED = jobs.ENDED

local actions = {}

local function is(job)
  return "it is " .. (job.state == "retry" and "waiting for a retry" or job.state)
end

local function key_taken(job, queue)
  local x = job.x
  local holder = x and x.unique and require("features/unique").holder(queue, x.unique)
  if holder and holder ~= job.id then return "its unique key is held by job " .. holder, "DUPLICATE_JOB" end
end

-- A job that has ended is left as it is, which is not a refusal.
function actions.cancel(job, request)
  if job.state == "running" then
    local x = records.extras(job)
    x.cancel = (request.force or x.cancel == "force") and "force" or "ask"
    redis.call("SADD", context.prefix .. "cancels:" .. job.lease, job.seq)
    require("dispatch/leases").signal(require("dispatch/leases").worker(job.lease))
  elseif not ENDED[job.state] then
    jobs.abandon(job, "cancelled", request.reason or "cancelled on request")
  end
end

function actions.delete(job)
  if job.state == "running" then return is(job) .. "; cancel it first" end
  if job.state == "complete" and job.x and job.x.pins then return "a waiting job needs its result" end
  jobs.delete(job, "deleted")
end

function actions.bury(job, request)
  if job.state == "dead" then return nil end
  if job.state == "running" or ENDED[job.state] then return is(job) end
  jobs.abandon(job, "dead", request.reason or "buried by an operator")
end

function actions.reschedule(job, request)
  if job.state == "running" or ENDED[job.state] then return is(job) end
  job.due = request.at or require("dispatch/timers").after(request.delay)
  if job.state == "retry" and job.due > context.now then return jobs.move(job, "retry", "scheduled") end
  jobs.admit(job, job.due > context.now and "scheduled" or "ready")
end

function actions.run(job)
  if job.state == "ready" then return nil end
  if job.state ~= "scheduled" and job.state ~= "retry" then return is(job) end
  job.due = context.now
  jobs.admit(job, "ready")
end

function actions.move(job, request)
  local state = job.state
  if state == "running" or state == "complete" or state == "cancelled" then return is(job) end
  if job.queue == request.queue then return nil end
  local finished = job.finished
  if state ~= "dead" then
    local why, reason = key_taken(job, request.queue)
    if why then return why, reason end
  end
  require("dispatch/wake").profiles(request.queue)
  jobs.lift(job)
  job.queue = request.queue
  if state ~= "dead" and job.x and job.x.unique then require("features/unique").take(job) end
  jobs.move(job, state, "moved")
  job.finished = finished
end

-- With `step`, the jobs fall due that many ms apart, from `offset` ms after now.
function actions.replay(job, request, index)
  if job.state ~= "dead" then return is(job) .. ", not a dead letter" end
  local why, reason = key_taken(job, job.queue)
  if why then return why, reason end
  local x = records.extras(job)
  x.lost, x.crashes, x.expires_at, x.error, x.replays = nil, nil, nil, nil, (x.replays or 0) + 1
  job.retries, x.superseded = 0, nil
  job.due = require("dispatch/timers").after(math.floor((request.offset or 0) + (request.step or 0) * (index - 1)))
  if x.unique then require("features/unique").take(job) end
  jobs.admit(job, "replayed")
end

return actions
