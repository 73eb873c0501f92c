-- Where ended jobs are kept, and for how long. Complete and cancelled jobs wait in one of three sets,
-- by the time they may go:
--   finished:bare      no result; the first to go when over budget
--   finished:result    with a result
--   finished:promised  with an explicit result_ttl, which the budget never shortens
-- A job whose result a waiting job needs is pinned, and in none of them. Dead letters are in `dead` by
-- time of death, and in `dead:expiry` too if an operator gave them a lifetime.
local batch = require("runtime/write_buffer")
local context = require("runtime/context")
local policy = require("jobs/policy")

local meta, prefix, now, int = context.meta, context.prefix, context.now, context.int
local DEFAULTS = { ttl = 86400000, budget = 268435456 }
-- What a finished job takes besides its bodies, measured on Redis 7.
local OVERHEAD = 400
-- Someone may be about to ask how a job ended, so this long it outlasts older jobs with results.
local FRESH_MS = 60000
local BARE, RESULT, PROMISED = "finished:bare", "finished:result", "finished:promised"
local namespace, deaths, scores = nil, 0, {}

local retention = {}

local function setting(queue, name)
  if not namespace then
    local stored = redis.call("HGET", KEYS[1], "retention")
    namespace = stored and cjson.decode(stored) or {}
  end
  local own = queue and policy.queue(queue).retention
  return own and own[name] or namespace[name] or DEFAULTS[name]
end

local function deadline(job, ttl)
  local at = job.finished + ttl
  scores[at] = scores[at] or int(at)
  return scores[at]
end

local function add_dead(job)
  local ttl = setting(job.queue, "dead_ttl")
  if ttl then batch.add("ZADD", "dead:expiry", deadline(job, ttl), job.seq) end
end

local function charge(bytes, count)
  meta.kept = meta.kept + bytes + count * OVERHEAD
  if meta.kept > meta.budget or context.quota and context.quota.max_archived_rows then context.remind(now) end
end

-- For jobs that have just completed with no extras. `returned`, unless false, marks those with a result.
function retention.add_plain(queue, seqs, returned, bytes)
  local score, bare, with_result = int(now + setting(queue, "ttl")), {}, {}
  for i = 1, #seqs do
    local members = returned and returned[i] and with_result or bare
    local n = #members
    members[n + 1], members[n + 2] = score, seqs[i]
  end
  if bare[1] then redis.call("ZADD", prefix .. BARE, unpack(bare)) end
  if with_result[1] then redis.call("ZADD", prefix .. RESULT, unpack(with_result)) end
  charge(bytes, #seqs)
end

function retention.add(job)
  local x = job.x
  if job.state == "dead" then
    -- Microseconds, made unique, so that a listing can resume from a score.
    deaths = deaths + 1
    batch.add("ZADD", "dead", int(context.micros + deaths), job.seq)
    add_dead(job)
    if context.quota and context.quota.max_dead_rows then context.remind(now) end
    return
  end
  if x and x.pins then return end
  local promised = policy.option(job, "result_ttl")
  if promised then
    require("jobs/records").extras(job).promised = true
    batch.add("ZADD", PROMISED, deadline(job, promised), job.seq)
    return
  end
  batch.add("ZADD", job.returned and RESULT or BARE, deadline(job, setting(job.queue, "ttl")), job.seq)
  charge(job.size, 1)
end

function retention.remove(job)
  local x = job.x
  if job.state == "dead" then
    batch.add("ZREM", "dead", job.seq)
    batch.add("ZREM", "dead:expiry", job.seq)
  elseif x and x.promised then
    x.promised = nil
    batch.add("ZREM", PROMISED, job.seq)
  elseif not (x and x.pins) then
    batch.add("ZREM", job.returned and RESULT or BARE, job.seq)
    meta.kept = meta.kept - job.size - OVERHEAD
  end
end

-- Sets the budget from Redis's own limit, and returns whether Redis is nearly full.
local function measure()
  meta.budget = setting(nil, "budget")
  local info = redis.pcall("INFO", "memory")
  local most = type(info) == "string" and tonumber(string.match(info, "\nmaxmemory:(%d+)")) or 0
  if most == 0 then return false end
  meta.budget = math.min(meta.budget, math.floor(most / 4))
  return tonumber(string.match(info, "used_memory:(%d+)")) > 0.9 * most
end

local function trim(seqs, enough)
  local loaded, jobs, newest, count = require("jobs/records").load(seqs), require("jobs/transitions"), 0, 0
  for _, seq in ipairs(seqs) do
    local job = loaded[seq]
    if enough and enough(job) then break end
    if job then
      newest, count = math.max(newest, job.created), count + 1
      jobs.delete(job)
    end
  end
  batch.flush()
  if newest > 0 and newest > (tonumber(redis.call("HGET", KEYS[1], "trimmed")) or 0) then
    redis.call("HSET", KEYS[1], "trimmed", int(newest))
  end
  return count
end

local function oldest(name, count)
  return count > 0 and redis.call("ZRANGE", prefix .. name, 0, count - 1) or {}
end

local function size(name)
  return redis.call("ZCARD", prefix .. name)
end

-- Trims up to `room` jobs, oldest first, until `enough`. Returns the room left.
local function evict(room, enough)
  room = room - trim(oldest(BARE, room), function(job) return enough() or job.finished > now - FRESH_MS end)
  for _, name in ipairs(size(RESULT) > size(BARE) and { RESULT, BARE } or { BARE, RESULT }) do
    if not enough() then room = room - trim(oldest(name, room), enough) end
  end
  return room
end

-- Trims what is too old or too much. Returns whether there is more to trim.
function retention.sweep()
  local room, full, quota = 2 * context.STEP, measure(), context.quota or {}
  for _, name in ipairs({ BARE, RESULT, PROMISED, "dead:expiry" }) do
    if room > 0 then room = room - trim(batch.due(name, room)) end
  end
  if quota.max_dead_rows then
    room = room - trim(oldest("dead", math.min(room, size("dead") - quota.max_dead_rows)))
  end
  if quota.max_archived_rows then
    local excess = math.min(room, size(BARE) + size(RESULT) + size(PROMISED) - quota.max_archived_rows)
    if excess > 0 then room = room - excess + evict(excess, function() return false end) end
  end
  if meta.kept > meta.budget or full and meta.kept > 0 then
    -- Going a little below the budget lets trimming come in batches.
    local target = full and 0 or meta.budget - math.min(meta.budget / 16, context.STEP * OVERHEAD * 2)
    room = evict(room, function() return meta.kept <= target end)
  end
  return room <= 0
end

-- After a retention setting changes: refiles one stretch of jobs. Returns true when all are done.
function retention.review(item)
  local pages = redis.call("ZRANGE", prefix .. "pages", "(" .. (item.page or "0"), "+inf", "BYSCORE", "LIMIT", 0, 5)
  for _, page in ipairs(pages) do
    local seqs = redis.call("HKEYS", prefix .. "jobs:" .. page)
    local loaded = require("jobs/records").load(seqs)
    for _, seq in ipairs(seqs) do
      local job = loaded[seq]
      if job and job.state == "dead" then
        batch.add("ZREM", "dead:expiry", seq)
        add_dead(job)
      elseif job and job.finished > 0 and not (job.x and (job.x.pins or job.x.promised)) then
        batch.add("ZADD", job.returned and RESULT or BARE, deadline(job, setting(job.queue, "ttl")), seq)
      end
    end
    item.page = page
  end
  meta.swept = 0
  return #pages < 5, context.STEP
end

return retention
