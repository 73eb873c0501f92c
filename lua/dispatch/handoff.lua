-- An idle worker process offers one of its slots, and an enqueue that finds the offer starts its job
-- there and then and publishes it to that process. The job skips its lane and a second script.
--
-- The offer is a field of the lease, so taking it and withdrawing it are the same HDEL, and only one of
-- them can succeed. Each queue lists the leases that have offered, by when their offers lapse.
local KEY = require("runtime/key_names")
local context = require("runtime/context")

local prefix = context.prefix
-- A process renews its offer with every exchange. One that has fallen silent should be sent nothing.
local LAPSE_MS = 2000
local MAX_TRIES = 3

local handoff = {}

-- Returns 1 if the offer was still standing, else 0.
function handoff.withdraw(lease)
  return redis.call("HDEL", prefix .. KEY.lease .. lease, "offer")
end

function handoff.offer(lease, profile, queues)
  local lapses = string.format("%d", context.now + LAPSE_MS)
  redis.call("HSET", prefix .. KEY.lease .. lease, "offer", "1")
  for _, queue in ipairs(queues) do
    redis.call("ZADD", prefix .. KEY.offers .. queue[1], lapses, profile .. " " .. lease)
  end
end

function handoff.forget(lease, profile, queue)
  redis.call("ZREM", prefix .. KEY.offers .. queue, profile .. " " .. lease)
end

-- Each epoch has its own. After a failover a cluster may deliver the former primary's messages late, and
-- by then the process has reconnected and must not take them for new jobs.
local function channel(lease)
  return prefix .. ARGV[1] .. ":jobs:" .. lease .. ":" .. redis.call("HGET", prefix .. KEY.lease .. lease, "epoch")
end

-- Sends `message` to the process that has been idle longest and knows the task. Returns its lease, or nil.
local function send(queue, task, message)
  for _ = 1, MAX_TRIES do
    local first = redis.call("ZPOPMIN", prefix .. KEY.offers .. queue)
    if not first[1] then return nil end
    local profile, lease = string.match(first[1], "^(%S+) (.*)$")
    if tonumber(first[2]) > context.now and redis.call("SISMEMBER", prefix .. KEY.profile .. profile, task) == 1
      and handoff.withdraw(lease) == 1 then
      -- With no subscriber the process has died, or is reconnecting and will then count its offers afresh.
      local heard = redis.pcall("SPUBLISH", channel(lease), message)
      if type(heard) == "number" and heard > 0 then return lease end
      redis.call("HSET", prefix .. KEY.lease .. lease, "offer", "1")
    end
  end
end

-- Starts a new job, unless it has to wait or an earlier one could be in the way. Returns whether it did.
function handoff.start(jobs, payload, label)
  local job = jobs[1]
  local queue, task, extras = job.queue, job.task, job.extras
  if context.meta.pending > 0 and redis.call("EXISTS", prefix .. KEY.heads .. queue) == 1
    or require("jobs/transitions").waiting_state(job) ~= "ready"
    or extras and (extras.expires_at or context.NEVER) <= context.now
    or extras and not context.features().may_skip_line(job) then
    return false
  end
  local limits = require("dispatch/limits")
  limits.claim_from({ [queue] = true })
  if limits.closed(queue, task) then return false end
  label = label or ""
  local heading = string.format("%d\t%s\t%s\t%d\t", context.meta.claims + 1, job.seq, job.id, #label)
  job.lease = send(queue, task, heading .. require("dispatch/kinds").of(job) .. "\n" .. label .. payload) or ""
  if job.lease == "" then return false end
  require("jobs/events").add(jobs, "enqueued", nil, "ready")
  require("dispatch/held").start(jobs)
  limits.pass(limits.queue(queue), limits.task(task), 1, 1)
  limits.charge()
  limits.line_up(false)
  return true
end

return handoff
