-- Where ended jobs are kept. Complete and cancelled jobs wait in one of these sets, by the time they may go:
--   finished:heavy     large enough that shedding their arguments may help
--   finished:bare      no result
--   finished:result    with a result
--   finished:proof     nothing is left but the record, which shows that a job with the user's id has run
--   finished:promised  with an explicit result_ttl, or awaited by someone; the budget does not count these
-- In the first three an entry lists jobs that ended together, separated by spaces.
-- A job whose result another job needs has `extras.pins`, and is in none of them. Dead letters are in `dead` by
-- time of death, and in `dead:expiry` too if an operator gave them a lifetime.
local KEY = require("runtime/key_names")
local context = require("runtime/context")
local options = require("jobs/options")
local records = require("jobs/records")

local meta, prefix, now, format, OVERHEAD = context.meta, context.prefix, context.now, string.format, context.OVERHEAD
local HEAVY_BYTES = 256
local MAX_LISTED = 100
-- How long a job is kept for its waiter: one who was sent the outcome, and one who has to come for it.
local TOLD_MS, AWAITED_MS = 2000, 60000
local namespace, deaths = nil, 0

local retention = { TOLD_MS = TOLD_MS }

-- `queue` is nil for the namespace's own.
function retention.setting(queue, name)
  if not namespace then
    local stored = redis.call("HGET", KEYS[1], "retention")
    namespace = stored and cjson.decode(stored) or {}
  end
  local own = queue and require("jobs/policy").queue(queue).retention
  return own and own[name] or namespace[name] or name == "ttl" and 86400000 or name == "budget" and 268435456 or nil
end

function retention.deadline(job)
  return format("%d", job.finished + retention.setting(job.queue, "ttl"))
end

local function add_dead(jobs)
  local ttl, by_death, by_expiry = retention.setting(jobs[1].queue, "dead_ttl"), {}, {}
  for i, job in ipairs(jobs) do
    -- Microseconds, made unique, so that a listing can resume from a score.
    deaths = deaths + 1
    by_death[2 * i - 1], by_death[2 * i] = format("%d", context.micros + deaths), job.seq
    if ttl then by_expiry[2 * i - 1], by_expiry[2 * i] = format("%d", job.finished + ttl), job.seq end
  end
  require("runtime/calls").many("ZADD", prefix .. KEY.dead, by_death)
  require("runtime/calls").many("ZADD", prefix .. KEY.dead_expiry, by_expiry)
  if context.quota and context.quota.max_dead_rows then context.remind(now) end
end

-- Adds entries for some sequence numbers to one of the sets.
function retention.list(set, score, seqs)
  for first = 1, #seqs, MAX_LISTED do
    local last = math.min(#seqs, first + MAX_LISTED - 1)
    redis.call("ZADD", prefix .. set, score, table.concat(seqs, " ", first, last))
    meta.surplus = meta.surplus + last - first
  end
end

-- Removes an entry, and returns its sequence numbers.
function retention.unlist(set, entry)
  local seqs = {}
  for seq in string.gmatch(entry, "%d+") do seqs[#seqs + 1] = seq end
  redis.call("ZREM", prefix .. set, entry)
  meta.surplus = meta.surplus - #seqs + 1
  return seqs
end

-- Keeps a job out of the budget's reach until a time.
local function promise(job, promised, ttl, marked)
  local ends, extras = job.finished + (ttl or 0), job.extras
  if extras and extras.watched then
    ends, marked = math.max(ends, now + (job.result and TOLD_MS or AWAITED_MS)), records.edit(job)
    marked.promised, marked.awaited = true, true
  end
  job.extras, promised[#promised + 1], promised[#promised + 2] = marked, format("%d", ends), job.seq
  if context.full and (job.returned or ttl) then require("jobs/headroom").blame(job) end
end

-- For jobs that have one queue, task and state, and ended at one time. `light` says that they have been shed.
function retention.add(jobs, light)
  local first = jobs[1]
  if first.state == "dead" then return add_dead(jobs) end
  local score, heaviest = retention.deadline(first), light and context.NEVER or HEAVY_BYTES
  local bare, returned, heavy, promised, kept = {}, {}, {}, {}, meta.kept
  local extras, ttl, marked, usual
  for i = 1, #jobs do
    local job = jobs[i]
    if job.extras ~= extras then
      ttl = (extras == nil or job.extras and job.extras.result_ttl or ttl) and options.of(job, "result_ttl")
      extras = job.extras
      marked = ttl and records.amend(extras, { promised = true })
      usual = not (ttl or extras and (extras.pins or extras.watched or extras.trimmed))
    end
    if usual then
      local size = job.size
      local members = size > heaviest and heavy or job.returned and returned or bare
      members[#members + 1], kept = job.seq, kept + size + OVERHEAD
    elseif extras and extras.pins then
      if context.full then require("jobs/headroom").blame(job) end
    elseif extras and extras.trimmed then
      kept = kept + OVERHEAD
      redis.call("ZADD", prefix .. KEY.proof, score, job.seq)
    else
      promise(job, promised, ttl, marked)
    end
  end
  retention.list(KEY.bare, score, bare)
  retention.list(KEY.returned, score, returned)
  retention.list(KEY.heavy, score, heavy)
  if promised[1] then require("runtime/calls").many("ZADD", prefix .. KEY.promised, promised) end
  meta.kept = kept
  if kept > meta.budget or context.quota and context.quota.max_archived_rows then context.remind(now) end
end

-- Takes the jobs in `leaving` out of the entries with one score. While a change of retention is being
-- applied, an entry may have another score; it then keeps the number, which trimming passes over.
local function strike(set, score, leaving)
  for _, entry in ipairs(redis.call("ZRANGE", prefix .. set, score, score, "BYSCORE")) do
    local staying, struck = {}, false
    for seq in string.gmatch(entry, "%d+") do
      if leaving[seq] then struck = true else staying[#staying + 1] = seq end
    end
    if struck then
      retention.unlist(set, entry)
      retention.list(set, score, staying)
    end
  end
end

function retention.remove(jobs)
  if jobs[1].state == "dead" then
    require("runtime/calls").many("ZREM", prefix .. KEY.dead, records.seqs(jobs))
    return require("runtime/calls").many("ZREM", prefix .. KEY.dead_expiry, records.seqs(jobs))
  end
  local by_score = {}
  for _, job in ipairs(jobs) do
    local extras = job.extras or {}
    if extras.promised then
      redis.call("ZREM", prefix .. KEY.promised, job.seq)
      extras = records.edit(job)
      extras.promised, extras.awaited = nil, nil
    elseif not extras.pins then
      meta.kept = meta.kept - job.size - OVERHEAD
      if extras.trimmed then
        redis.call("ZREM", prefix .. KEY.proof, job.seq)
      else
        local score = retention.deadline(job)
        by_score[score] = by_score[score] or {}
        by_score[score][job.seq] = true
      end
    end
  end
  for score, leaving in pairs(by_score) do
    for _, set in ipairs({ KEY.bare, KEY.returned, KEY.heavy }) do strike(set, score, leaving) end
  end
end

-- Keeps a job from being trimmed, or with -1 lets it go again.
function retention.pin(job, amount)
  local filed = job.state == "complete" or job.state == "cancelled"
  if filed then retention.remove({ job }) end
  local extras = records.edit(job)
  extras.pins = (extras.pins or 0) + amount ~= 0 and (extras.pins or 0) + amount or nil
  if filed then retention.add({ job }) end
end

return retention
