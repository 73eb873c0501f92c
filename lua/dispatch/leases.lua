-- A lease covers every job that one worker process holds, or one shell claim. Its id is the holder's
-- name, a slash and a random part.
local batch = require("runtime/write_buffer")
local context = require("runtime/context")

local prefix, now, int = context.prefix, context.now, context.int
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
  redis.call("ZADD", prefix .. "leases", int(at), lease)
  context.remind(at)
end

function leases.held(lease)
  local seqs, jobs = redis.call("SMEMBERS", prefix .. "held:" .. lease), {}
  local loaded = require("jobs/records").load(seqs)
  for _, seq in ipairs(seqs) do
    local job = loaded[seq]
    if job.state == "running" and job.lease == lease then jobs[#jobs + 1] = job end
  end
  return jobs
end

-- Forgets a lease whose jobs have been dealt with, and its profile if no other lease shares it.
function leases.remove(lease)
  local stored = redis.call("HMGET", prefix .. "lease:" .. lease, "profile", "queues")
  redis.call("DEL", prefix .. "lease:" .. lease, prefix .. "cancels:" .. lease)
  redis.call("ZREM", prefix .. "leases", lease)
  local profile = stored[1]
  if not profile then return end
  redis.call("SREM", prefix .. "sharing:" .. profile, lease)
  local last = redis.call("EXISTS", prefix .. "sharing:" .. profile) == 0
  if last then redis.call("DEL", prefix .. "profile:" .. profile) end
  for _, queue in ipairs(cjson.decode(stored[2])) do
    -- Its holder may have swallowed a wake-up, or been the only one to know a due time.
    require("dispatch/wake").queue(queue[1])
    require("dispatch/handoff").forget(lease, profile, queue[1])
    if last then require("dispatch/wake").subscribe(queue[1], profile, false) end
  end
end

-- Returns how many jobs were lost with it.
function leases.reap(lease, cause)
  local held = leases.held(lease)
  for _, job in ipairs(held) do require("jobs/outcomes").lose(job, cause) end
  leases.remove(lease)
  return #held
end

-- Looks at expired leases. Returns how many jobs it took back.
function leases.expire()
  local reaped = 0
  for _, lease in ipairs(batch.due("leases", context.STEP)) do
    if reaped >= context.STEP then break end
    local key = prefix .. "lease:" .. lease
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
  local found = redis.call("ZSCAN", prefix .. "leases", item.cursor or "0", "COUNT", 200)
  for i = 1, #found[2], 2 do
    local lease, ends = found[2][i], tonumber(found[2][i + 1])
    local length = tonumber(redis.call("HGET", prefix .. "lease:" .. lease, "length"))
    if ends < context.NEVER and ends > now + length then leases.extend(lease, length) end
  end
  item.cursor = found[1]
  return found[1] == "0", #found[2]
end

-- Makes a worker's supervisor renew at once, and so read what is waiting for it.
function leases.signal(worker)
  if redis.call("ZSCORE", prefix .. "workers", worker) then
    redis.call("ZADD", prefix .. "signal:" .. worker, 0, "")
  end
end

function leases.unregister(worker)
  redis.call("ZREM", prefix .. "workers", worker)
  redis.call("DEL", prefix .. "worker:" .. worker, prefix .. "signal:" .. worker)
end

return leases
