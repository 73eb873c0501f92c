-- A lease covers every job that one worker process holds, or one shell claim. Its id is the holder's
-- name, a slash and a random part.
local KEY = require("runtime/key_names")
local calls = require("runtime/calls")
local context = require("runtime/context")

local prefix, now, int = context.prefix, context.now, calls.int
-- An expired lease is reaped at the third look, a third of its length apart. Looks happen only while
-- Redis is serving, so an outage alone reaps nothing.
local LOOKS = 3

local leases = {}

function leases.worker(lease)
  return (string.match(lease, "^(.*)/"))
end

-- `length` is nil for a claim that never expires.
function leases.extend(lease, length)
  local at = length and now + length or context.NEVER
  redis.call("ZADD", prefix .. KEY.leases, int(at), lease)
  context.remind(at)
end

-- Forgets a lease whose jobs have been dealt with, and its profile if no other lease shares it.
function leases.remove(lease)
  local stored = redis.call("HMGET", prefix .. KEY.lease .. lease, "profile", "queues")
  redis.call("DEL", prefix .. KEY.lease .. lease, prefix .. KEY.cancels .. lease)
  redis.call("ZREM", prefix .. KEY.leases, lease)
  local profile = stored[1]
  if not profile then return end
  require("dispatch/timekeepers").vacate(profile)
  redis.call("SREM", prefix .. KEY.sharing .. profile, lease)
  local last = redis.call("EXISTS", prefix .. KEY.sharing .. profile) == 0
  if last then redis.call("DEL", prefix .. KEY.profile .. profile) end
  for _, queue in ipairs(cjson.decode(stored[2])) do
    -- Its holder may have swallowed a wake-up, or been the only one to know a due time.
    require("dispatch/wake").queue(queue[1])
    require("dispatch/handoff").forget(lease, profile, queue[1])
    if last then require("dispatch/wake").subscribe(queue[1], profile, false) end
  end
end

-- Returns how many jobs were lost with it.
function leases.reap(lease, cause)
  local held = require("dispatch/held").by(lease)
  require("jobs/outcomes").apply_to_all(held, { kind = "lose", error = cause })
  leases.remove(lease)
  return #held
end

-- Looks at expired leases. Returns how many jobs it took back.
function leases.expire()
  local reaped = 0
  for _, lease in ipairs(calls.due(prefix .. KEY.leases, context.STEP)) do
    if reaped >= context.STEP then break end
    local key = prefix .. KEY.lease .. lease
    local stored = redis.call("HMGET", key, "length", "profile")
    -- Nothing renews a shell claim but its holder, so its lease is a plain deadline.
    if stored[2] and redis.call("HINCRBY", key, "looks", 1) < LOOKS then
      leases.extend(lease, math.ceil(stored[1] / LOOKS))
    else
      reaped = reaped + leases.reap(lease, "the lease of " .. leases.worker(lease) .. " expired")
    end
  end
  return reaped
end

-- After the clock has gone back: lets no lease last longer than its length. Returns true when all are done.
function leases.rewind(item)
  local found = redis.call("ZSCAN", prefix .. KEY.leases, item.cursor or "0", "COUNT", 200)
  for i = 1, #found[2], 2 do
    local lease, ends = found[2][i], tonumber(found[2][i + 1])
    local length = tonumber(redis.call("HGET", prefix .. KEY.lease .. lease, "length"))
    if ends < context.NEVER and ends > now + length then leases.extend(lease, length) end
  end
  item.cursor = found[1]
  return found[1] == "0", #found[2]
end

-- Makes a worker's supervisor renew at once, and so read what is waiting for it.
function leases.signal(worker)
  if redis.call("ZSCORE", prefix .. KEY.workers, worker) then
    redis.call("ZADD", prefix .. KEY.signal .. worker, 0, "")
  end
end

-- Cancels the jobs that are waiting, and asks the holders of those that are running to stop them.
function leases.cancel(jobs, reason, force)
  local transitions, waiting = require("jobs/transitions"), {}
  for _, job in ipairs(jobs) do
    if job.state == "running" then
      local extras = require("jobs/records").edit(job)
      extras.cancel = (force or extras.cancel == "force") and "force" or "ask"
      redis.call("SADD", prefix .. KEY.cancels .. job.lease, job.seq)
      leases.signal(leases.worker(job.lease))
    elseif not transitions.ENDED[job.state] then
      waiting[#waiting + 1] = job
    end
  end
  transitions.abandon(waiting, "cancelled", reason)
end

function leases.unregister(worker)
  redis.call("ZREM", prefix .. KEY.workers, worker)
  redis.call("DEL", prefix .. KEY.worker .. worker, prefix .. KEY.signal .. worker)
end

return leases
