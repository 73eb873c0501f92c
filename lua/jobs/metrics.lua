-- Outcomes and timings per queue: totals that only rise, and the same by the minute for a day.
-- A field is "queue TAB name". Histogram bucket N holds durations below 4^N ms.
local KEY = require("runtime/key_names")
local commit = require("runtime/commit")
local context = require("runtime/context")

local DAY_AND_AN_HOUR_S = "90000"
local prefix, now, format = context.prefix, context.now, string.format
local queues = {}

local metrics = {}

local function add_to(key, fields, amounts)
  local old, changes = redis.call("HMGET", key, unpack(fields)), {}
  for i = 1, #fields do changes[2 * i - 1], changes[2 * i] = fields[i], format("%d", (old[i] or 0) + amounts[i]) end
  redis.call("HSET", key, unpack(changes))
  return not old[1]
end

local function write()
  local minute = prefix .. KEY.minute .. format("%d", now / 60000)
  for queue, tally in pairs(queues) do
    local fields, amounts = {}, {}
    local function gather(name, counts)
      for part, amount in pairs(counts) do
        if amount > 0 then fields[#fields + 1], amounts[#amounts + 1] = queue .. name .. part, amount end
      end
    end
    gather("\t", tally.named)
    if add_to(minute, fields, amounts) then redis.call("EXPIRE", minute, DAY_AND_AN_HOUR_S, "NX") end
    gather("\twait:", tally.wait)
    gather("\trun:", tally.run)
    add_to(prefix .. KEY.totals, fields, amounts)
  end
end

local function of(queue)
  local tally = queues[queue]
  if not tally then
    tally = { named = { wait_ms = 0, run_ms = 0, attempts = 0 }, wait = {}, run = {} }
    queues[queue] = tally
    commit.last(write)
  end
  return tally
end

local BUCKETS = { "0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11", "12" }

local function bucket(ms)
  local n, bound = 1, 1
  while ms >= bound and n < #BUCKETS do n, bound = n + 1, bound * 4 end
  return BUCKETS[n]
end

local function tally_up(job, count, state, attempted)
  local tally = of(job.queue)
  local named, waits, runs = tally.named, tally.wait, tally.run
  named[state] = (named[state] or 0) + count
  if not attempted then return end
  local wait, run = math.max(0, job.started - job.due), math.max(0, now - job.started)
  named.attempts = named.attempts + count
  named.wait_ms, named.run_ms = named.wait_ms + wait * count, named.run_ms + run * count
  wait, run = bucket(wait), bucket(run)
  waits[wait], runs[run] = (waits[wait] or 0) + count, (runs[run] or 0) + count
end

-- With `attempted`, each job's attempt is timed too. Neighbours often share their times.
function metrics.outcomes(jobs, state, attempted)
  local like, count = jobs[1], 0
  for i = 1, #jobs do
    local job = jobs[i]
    if job.due ~= like.due or job.started ~= like.started or job.queue ~= like.queue then
      tally_up(like, count, state, attempted)
      like, count = job, 0
    end
    count = count + 1
  end
  if like then tally_up(like, count, state, attempted) end
end

return metrics
