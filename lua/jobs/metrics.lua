-- Outcomes and timings per queue: totals that only rise, and this minute's activity (see jobs/periods).
-- A field of the totals is "queue TAB name". Histogram bucket N holds durations below 4^N ms.
local KEY = require("runtime/key_names")
local commit = require("runtime/commit")
local context = require("runtime/context")

-- A queue's activity in a period: complete, retry, dead, cancelled, attempts, wait_ms and run_ms.
local LAYOUT = "<I4I4I4I4I4dd"
local LAST_BUCKET, WAIT, RUN = 12, 100, 200
local now, format = context.now, string.format
-- By queue, amounts by their names in the totals. A bucket is counted under WAIT or RUN plus its number.
local tallies = {}

local function write()
  local totals = context.prefix .. KEY.totals
  local minute = format("%s%s1:%d", context.prefix, KEY.activity, now / 60000)
  for queue, tally in pairs(tallies) do
    local field, stored = queue, redis.call("HGET", minute, queue)
    if not stored then field, stored = require("jobs/periods").admit(minute, queue) end
    local complete, retry, dead, cancelled, attempts, wait_ms, run_ms = 0, 0, 0, 0, 0, 0, 0
    if stored then complete, retry, dead, cancelled, attempts, wait_ms, run_ms = struct.unpack(LAYOUT, stored) end
    redis.call("HSET", minute, field, struct.pack(LAYOUT, complete + (tally.complete or 0), retry + (tally.retry or 0),
      dead + (tally.dead or 0), cancelled + (tally.cancelled or 0), attempts + tally.attempts,
      wait_ms + tally.wait_ms, run_ms + tally.run_ms))

    local fields, changes, n = {}, {}, 0
    for name, amount in pairs(tally) do
      if amount > 0 then
        n = n + 1
        fields[n] = type(name) == "string" and queue .. "\t" .. name
          or format(name < RUN and "%s\twait:%d" or "%s\trun:%d", queue, name % WAIT)
        changes[2 * n - 1], changes[2 * n] = fields[n], amount
      end
    end
    local old = redis.call("HMGET", totals, unpack(fields))
    for i = 1, n do changes[2 * i] = format("%d", (old[i] or 0) + changes[2 * i]) end
    redis.call("HSET", totals, unpack(changes))
    if not stored then require("jobs/periods").keep(1, math.floor(now / 60000)) end
  end
end

local function time(tally, histogram, ms, count)
  if ms < 0 then ms = 0 end
  local bucket, last, bound = histogram, histogram + LAST_BUCKET, 1
  while ms >= bound and bucket < last do bucket, bound = bucket + 1, bound * 4 end
  tally[bucket] = (tally[bucket] or 0) + count
  return ms * count
end

-- With `attempted`, each job's attempt is timed too. Neighbours often share their times.
local function outcomes(jobs, state, attempted)
  local first = 1
  for i = 1, #jobs do
    local job, following = jobs[i], jobs[i + 1]
    if not following or job.due ~= following.due or job.started ~= following.started
      or job.queue ~= following.queue then
      local tally, count = tallies[job.queue], i + 1 - first
      if not tally then
        tally = { [state] = 0, attempts = 0, wait_ms = 0, run_ms = 0 }
        tallies[job.queue] = tally
        commit.last(write)
      end
      tally[state], first = (tally[state] or 0) + count, i + 1
      if attempted then
        tally.attempts = tally.attempts + count
        tally.wait_ms = tally.wait_ms + time(tally, WAIT, job.started - job.due, count)
        tally.run_ms = tally.run_ms + time(tally, RUN, now - job.started, count)
      end
    end
  end
end

return { outcomes = outcomes, LAYOUT = LAYOUT }
