-- Removes the ended jobs that are too old, or too many for the budget or the quota.
local KEY = require("runtime/key_names")
local calls = require("runtime/calls")
local context = require("runtime/context")
local records = require("jobs/records")
local retention = require("jobs/retention")
local transitions = require("jobs/transitions")

local meta, prefix, now, int, OVERHEAD = context.meta, context.prefix, context.now, calls.int, retention.OVERHEAD
local BARE, RETURNED, PROMISED = prefix .. KEY.bare, prefix .. KEY.returned, prefix .. KEY.promised
local DEAD, DEAD_EXPIRY = prefix .. KEY.dead, prefix .. KEY.dead_expiry
-- Someone may be about to ask how a job ended, so this long it outlasts older jobs with results.
local FRESH_MS = 60000

local trimming = {}

-- Sets the budget from Redis's own limit, and returns whether Redis is nearly full.
local function measure()
  meta.budget = retention.setting(nil, "budget")
  local info = redis.pcall("INFO", "memory")
  local most = type(info) == "string" and tonumber(string.match(info, "\nmaxmemory:(%d+)")) or 0
  if most == 0 then return false end
  meta.budget = math.min(meta.budget, math.floor(most / 4))
  return tonumber(string.match(info, "used_memory:(%d+)")) > 0.9 * most
end

-- Stops at the first job that ended after `before`, or once the budget's count is down to `target`.
-- Returns how many went.
local function trim(seqs, target, before)
  local loaded, jobs, newest, kept = records.load(seqs), {}, 0, meta.kept
  for i = 1, #loaded do
    local job = loaded[i]
    if target and kept <= target or before and job.finished > before then break end
    if job.created > newest then newest = job.created end
    jobs[i], kept = job, kept - job.size - OVERHEAD
  end
  transitions.delete(#jobs == #loaded and loaded or jobs)
  if newest > 0 and newest > (tonumber(redis.call("HGET", KEYS[1], "trimmed")) or 0) then
    redis.call("HSET", KEYS[1], "trimmed", int(newest))
  end
  return #jobs
end

local function oldest(key, count)
  return count > 0 and redis.call("ZRANGE", key, 0, count - 1) or {}
end

local function size(key)
  return redis.call("ZCARD", key)
end

-- Trims up to `room` jobs, oldest first. Returns the room left.
local function evict(room, target)
  local function most()
    return target and math.min(room, math.ceil((meta.kept - target) / OVERHEAD)) or room
  end
  local first = oldest(BARE, 1)[1]
  if first and records.get(first).finished <= now - FRESH_MS then
    room = room - trim(oldest(BARE, most()), target, now - FRESH_MS)
  end
  for _, key in ipairs(size(RETURNED) > size(BARE) and { RETURNED, BARE } or { BARE, RETURNED }) do
    room = room - trim(oldest(key, most()), target)
  end
  return room
end

-- Returns whether there is more to trim.
function trimming.sweep()
  local room, full, quota = 2 * context.STEP, measure(), context.quota or {}
  for _, key in ipairs({ BARE, RETURNED, PROMISED, DEAD_EXPIRY }) do
    if room > 0 then room = room - trim(calls.due(key, room)) end
  end
  if quota.max_dead_rows then room = room - trim(oldest(DEAD, math.min(room, size(DEAD) - quota.max_dead_rows))) end
  if quota.max_archived_rows then
    local excess = math.min(room, size(BARE) + size(RETURNED) + size(PROMISED) - quota.max_archived_rows)
    if excess > 0 then room = room - excess + evict(excess) end
  end
  if meta.kept > meta.budget or full and meta.kept > 0 then
    -- Going a little below the budget lets trimming come in batches.
    room = evict(room, full and 0 or meta.budget - math.min(meta.budget / 16, context.STEP * OVERHEAD * 2))
  end
  return room <= 0
end

-- After a retention setting changes: refiles one stretch of jobs. Returns true when all are done.
function trimming.refile(item)
  local pages = redis.call("ZRANGE", prefix .. KEY.pages, "(" .. (item.page or "0"), "+inf", "BYSCORE", "LIMIT", 0, 5)
  for _, page in ipairs(pages) do
    for _, job in ipairs(records.load(redis.call("HKEYS", prefix .. KEY.jobs .. page))) do
      local ttl = job.finished > 0 and retention.setting(job.queue, job.state == "dead" and "dead_ttl" or "ttl")
      if job.state == "dead" then
        redis.call("ZREM", DEAD_EXPIRY, job.seq)
        if ttl then redis.call("ZADD", DEAD_EXPIRY, int(job.finished + ttl), job.seq) end
      elseif ttl and not (job.x and (job.x.pins or job.x.promised)) then
        redis.call("ZADD", job.returned and RETURNED or BARE, int(job.finished + ttl), job.seq)
      end
    end
    item.page = page
  end
  meta.swept = 0
  return #pages < 5, context.STEP
end

return trimming
