-- Where ended jobs are kept. Complete and cancelled jobs wait in one of three sets, by the time they may go:
--   finished:bare      no result; the first to go when over budget
--   finished:result    with a result
--   finished:promised  with an explicit result_ttl, which the budget never shortens
-- A job whose result another job needs has `x.pins`, and is in none of them. Dead letters are in `dead` by
-- time of death, and in `dead:expiry` too if an operator gave them a lifetime.
local KEY = require("runtime/key_names")
local context = require("runtime/context")
local many = require("runtime/calls").many
local policy = require("jobs/policy")
local records = require("jobs/records")

local meta, prefix, now, format = context.meta, context.prefix, context.now, string.format
-- What a finished job takes besides its bodies, measured on Redis 7.
local OVERHEAD = 400
local namespace, deaths = nil, 0

local retention = { OVERHEAD = OVERHEAD }

-- `queue` is nil for the namespace's own.
function retention.setting(queue, name)
  if not namespace then
    local stored = redis.call("HGET", KEYS[1], "retention")
    namespace = stored and cjson.decode(stored) or {}
  end
  local own = queue and policy.queue(queue).retention
  return own and own[name] or namespace[name] or name == "ttl" and 86400000 or name == "budget" and 268435456 or nil
end

local function add_dead(jobs)
  local ttl, by_death, by_expiry = retention.setting(jobs[1].queue, "dead_ttl"), {}, {}
  for i, job in ipairs(jobs) do
    -- Microseconds, made unique, so that a listing can resume from a score.
    deaths = deaths + 1
    by_death[2 * i - 1], by_death[2 * i] = format("%d", context.micros + deaths), job.seq
    if ttl then by_expiry[2 * i - 1], by_expiry[2 * i] = format("%d", job.finished + ttl), job.seq end
  end
  many("ZADD", prefix .. KEY.dead, by_death)
  many("ZADD", prefix .. KEY.dead_expiry, by_expiry)
  if context.quota and context.quota.max_dead_rows then context.remind(now) end
end

-- For jobs that have one queue, task and state, and ended at one time.
function retention.add(jobs)
  local first = jobs[1]
  if first.state == "dead" then return add_dead(jobs) end
  local score = format("%d", first.finished + retention.setting(first.queue, "ttl"))
  local bare, returned, promised, kept = {}, {}, {}, meta.kept
  local x, pinned, promise, marked
  for i = 1, #jobs do
    local job = jobs[i]
    if job.x ~= x then
      local ttl = (x == nil or job.x and job.x.result_ttl or promise) and policy.option(job, "result_ttl")
      x = job.x
      pinned, promise = x and x.pins, ttl and format("%d", job.finished + ttl)
      marked = promise and not pinned and records.amend(x, { promised = true })
    end
    if marked then
      job.x, promised[#promised + 1], promised[#promised + 2] = marked, promise, job.seq
    elseif not pinned then
      local members = job.returned and returned or bare
      local n = #members
      members[n + 1], members[n + 2], kept = score, job.seq, kept + job.size + OVERHEAD
    end
  end
  many("ZADD", prefix .. KEY.bare, bare)
  many("ZADD", prefix .. KEY.returned, returned)
  many("ZADD", prefix .. KEY.promised, promised)
  meta.kept = kept
  if kept > meta.budget or context.quota and context.quota.max_archived_rows then context.remind(now) end
end

function retention.remove(jobs)
  if jobs[1].state == "dead" then
    many("ZREM", prefix .. KEY.dead, records.seqs(jobs))
    return many("ZREM", prefix .. KEY.dead_expiry, records.seqs(jobs))
  end
  local bare, returned, promised, kept = {}, {}, {}, meta.kept
  for i = 1, #jobs do
    local job = jobs[i]
    local x = job.x
    if x and x.promised then
      promised[#promised + 1], records.extras(job).promised = job.seq, nil
    elseif not (x and x.pins) then
      local members = job.returned and returned or bare
      members[#members + 1], kept = job.seq, kept - job.size - OVERHEAD
    end
  end
  many("ZREM", prefix .. KEY.bare, bare)
  many("ZREM", prefix .. KEY.returned, returned)
  many("ZREM", prefix .. KEY.promised, promised)
  meta.kept = kept
end

-- Keeps a job from being trimmed, or with -1 lets it go again.
function retention.pin(job, amount)
  local filed = job.state == "complete" or job.state == "cancelled"
  if filed then retention.remove({ job }) end
  local x = records.extras(job)
  x.pins = (x.pins or 0) + amount ~= 0 and (x.pins or 0) + amount or nil
  if filed then retention.add({ job }) end
end

return retention
