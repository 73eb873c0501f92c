-- Outcomes and timings per queue: totals that only rise, and the same by the minute for a day.
-- A field is "queue TAB name". Histogram bucket N holds durations below 4^N ms.
local context = require("runtime/context")
local counts = require("jobs/counts")

local DAY_AND_AN_HOUR_S = 90000
local queues = {}

local metrics = {}

local function of(queue)
  local tally = queues[queue]
  if not tally then
    tally = { named = { wait_ms = 0, run_ms = 0, attempts = 0 }, wait = {}, run = {} }
    queues[queue] = tally
  end
  return tally
end

function metrics.outcome(job, state)
  local named = of(job.queue).named
  named[state] = (named[state] or 0) + 1
end

local function bucket(ms)
  local n, bound = 0, 1
  while ms >= bound and n < 12 do n, bound = n + 1, bound * 4 end
  return n
end

local function time(tally, due, started, count)
  local wait, run = math.max(0, started - due), math.max(0, context.now - started)
  local named, waits, runs = tally.named, tally.wait, tally.run
  named.attempts = named.attempts + count
  named.wait_ms, named.run_ms = named.wait_ms + wait * count, named.run_ms + run * count
  wait, run = bucket(wait), bucket(run)
  waits[wait], runs[run] = (waits[wait] or 0) + count, (runs[run] or 0) + count
end

function metrics.attempt(job)
  time(of(job.queue), job.due, job.started, 1)
end

-- For several jobs at once. `timings` has each one's due and start times, which neighbours often share.
function metrics.completed(queue, timings)
  local tally, count = of(queue), 0
  tally.named.complete = (tally.named.complete or 0) + #timings / 2
  for i = 1, #timings, 2 do
    local due, started = timings[i], timings[i + 1]
    count = count + 1
    if due ~= timings[i + 2] or started ~= timings[i + 3] then
      time(tally, due, started, count)
      count = 0
    end
  end
end

function context.writers.metrics()
  local amounts = {}
  for queue, tally in pairs(queues) do
    for name, amount in pairs(tally.named) do amounts[queue .. "\t" .. name] = amount end
  end
  local minute = "minute:" .. context.int(context.now / 60000)
  counts.bump(minute, amounts)
  require("runtime/write_buffer").flush()
  redis.call("EXPIRE", context.prefix .. minute, DAY_AND_AN_HOUR_S, "NX")
  for queue, tally in pairs(queues) do
    for n, amount in pairs(tally.wait) do amounts[queue .. "\twait:" .. n] = amount end
    for n, amount in pairs(tally.run) do amounts[queue .. "\trun:" .. n] = amount end
  end
  counts.bump("totals", amounts)
end

return metrics
