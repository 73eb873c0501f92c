-- A lane is a sorted set of ready jobs, in the order of their ranks. A job's priority picks a band of
-- ranks, and its sequence number a place in the band.
--
-- Jobs with consecutive ranks share one entry, a run: its member is the first job's sequence number, and
-- its score the last job's rank.
local BAND = 2 ^ 43
local call, format = redis.call, string.format

local lanes = { BAND = BAND }

function lanes.rank(job)
  return job.seq - job.priority * BAND
end

-- Returns the lowest rank that was added, unless the jobs only made a run longer. `join` spends a call
-- on finding a run that the first job can join.
function lanes.add(key, jobs, join)
  local entries, n, lowest, last = { false, false }, 0, nil, nil
  for i = 1, #jobs do
    local job = jobs[i]
    local rank = job.seq - job.priority * BAND
    if rank - 1 ~= last then
      if last then entries[n - 1] = format("%d", last) end
      local before = join and not last and format("%d", rank - 1)
      local run = before and call("ZRANGE", key, before, before, "BYSCORE")[1]
      entries[n + 1], entries[n + 2], n = false, run or job.seq, n + 2
      if not run and (not lowest or rank < lowest) then lowest = rank end
    end
    last = rank
  end
  entries[n - 1] = format("%d", last)
  if n == 2 then call("ZADD", key, entries[1], entries[2]) else require("runtime/calls").many("ZADD", key, entries) end
  return lowest
end

return lanes
