-- Schedules. Each has a JSON document and a payload in the `schedules` hashes, and unless it is paused
-- a place in a set of ticks: that of the app whose code declares it, or "" for an operator's.
--
-- A document has: cron, timezone, task, queue, run (for submit, as JSON), skip_overlap, catch_up, next
-- (its tick), revision, and counts of what it has done. From code it also has app and declared (a digest
-- of the declaration), and edited once an operator has put another in its place.
local context = require("context")

local prefix, now, int = context.prefix, context.now, context.int
local DOCUMENTS, PAYLOADS, PAUSED = prefix .. "schedules", prefix .. "schedules:payloads", prefix .. "schedules:paused"
local DEFINITION = { "cron", "timezone", "task", "queue", "run", "skip_overlap", "catch_up" }

local schedules = { PAUSED = PAUSED }

local function firer(schedule)
  return not schedule.edited and schedule.app or ""
end

function schedules.get(name)
  local stored = redis.call("HGET", DOCUMENTS, name)
  return stored and cjson.decode(stored) or nil
end

function schedules.payload(name)
  return redis.call("HGET", PAYLOADS, name)
end

function schedules.paused(name)
  return redis.call("SISMEMBER", PAUSED, name) == 1
end

function schedules.wake(app)
  redis.call("ZADD", prefix .. "ticks:wake:" .. app, 0, "")
end

local function unfile(schedule)
  redis.call("ZREM", prefix .. "ticks:due:" .. firer(schedule), schedule.name)
end

-- `at` is when to look at it again, if that is not its tick.
function schedules.save(schedule, at)
  context.meta.seq = context.meta.seq + 1
  schedule.revision = int(context.meta.seq)
  redis.call("HSET", DOCUMENTS, schedule.name, cjson.encode(schedule))
  if schedules.paused(schedule.name) then return unfile(schedule) end
  redis.call("ZADD", prefix .. "ticks:due:" .. firer(schedule), int(at or schedule.next), schedule.name)
end

-- Creates or replaces a definition, and keeps the pause, the counts and a tick that is already due.
-- `app` is nil for an operator.
function schedules.put(given, payload, app)
  local schedule = schedules.get(given.name) or { name = given.name, created = now }
  unfile(schedule)
  local same_times = schedule.cron == given.cron and schedule.timezone == given.timezone
  if not (same_times or schedule.next and schedule.next <= now) then schedule.next = given.next end
  for _, part in ipairs(DEFINITION) do schedule[part] = given[part] end
  if app then
    schedule.app, schedule.declared, schedule.edited = app, given.declared, nil
  else
    schedule.edited = schedule.app and true
  end
  redis.call("HSET", PAYLOADS, schedule.name, payload)
  schedules.save(schedule)
  schedules.wake(firer(schedule))
  return schedule
end

function schedules.resume(schedule, tick)
  if redis.call("SREM", PAUSED, schedule.name) == 0 then return end
  schedule.next, schedule.problem = tick, nil
  schedules.save(schedule)
  schedules.wake(firer(schedule))
end

-- A pause outlives this, for a schedule that a rollback brings back.
function schedules.remove(schedule)
  unfile(schedule)
  redis.call("HDEL", DOCUMENTS, schedule.name)
  redis.call("HDEL", PAYLOADS, schedule.name)
end

-- Enqueues its job, whose id, payload and label start at ARGV[4]. Returns the quota's refusal, if any.
function schedules.enqueue(schedule)
  local refusal = require("submit").runs({ cjson.decode(schedule.run) }, 4, false, true)["0"]
  if refusal then return refusal end
  schedule.job, schedule.last, schedule.fired = ARGV[4], now, (schedule.fired or 0) + 1
end

-- A copy for a reader.
function schedules.view(schedule)
  local seen = { paused = schedules.paused(schedule.name) }
  for part, value in pairs(schedule) do seen[part] = value end
  seen.queue = schedule.queue or (require("policy").task(schedule.task).defaults or {}).queue or "default"
  if firer(schedule) == "" then
    seen.served = redis.call("ZCOUNT", prefix .. "workers", int(now), "+inf") > 0
  else
    seen.served = require("releases").running(schedule.app)
  end
  return seen
end

return schedules
