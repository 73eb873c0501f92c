-- A lane is a sorted set of ready jobs, in the order of their ranks. A job's priority picks a band of
-- ranks, and its sequence number a place in the band.
--
-- Jobs with consecutive ranks share one entry, a run: its member is the first job's sequence number, and
-- its score the last job's rank.
local many = require("runtime/calls").many

local BAND = 2 ^ 43
local call, format = redis.call, string.format

local lanes = { BAND = BAND }

function lanes.rank(job)
  return job.seq - job.priority * BAND
end

-- The first and last ranks of the run at this index of a reply with scores.
local function span(reply, index)
  local last = tonumber(reply[index + 1])
  return last - last % BAND + reply[index], last
end

-- Returns the lowest rank that was added, unless the jobs only made a run longer. `join` spends a call
-- on finding a run that the first job can join.
function lanes.add(key, jobs, join)
  local entries, n, lowest, last = {}, 0, nil, nil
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
  many("ZADD", key, entries)
  return lowest
end

-- Removes some of the ranks from `first` to `last`, and returns the first that is left to remove.
local function cut(key, first, last)
  local run = call("ZRANGE", key, format("%d", first), "+inf", "BYSCORE", "LIMIT", "0", "1", "WITHSCORES")
  local run_first, run_last = span(run, 1)
  if run_first < first then call("ZADD", key, format("%d", first - 1), run[1]) else call("ZREM", key, run[1]) end
  if run_last > last then call("ZADD", key, run[2], format("%d", (last + 1) % BAND)) end
  return run_last + 1
end

function lanes.remove(key, jobs)
  local ranks, first = {}, nil
  for i = 1, #jobs do ranks[i] = lanes.rank(jobs[i]) end
  table.sort(ranks)
  for i, rank in ipairs(ranks) do
    first = first or rank
    if ranks[i + 1] ~= rank + 1 then
      repeat first = cut(key, first, rank) until first > rank
      first = nil
    end
  end
end

-- The best rank in the lane, from `from` on if that is given, or nil.
function lanes.front(key, from)
  local run = call("ZRANGE", key, from and format("%d", from) or "-inf", "+inf", "BYSCORE", "LIMIT", "0", "1",
    "WITHSCORES")
  return run[1] and (span(run, 1))
end

-- A cursor takes jobs from the front of a lane. Its `rank` is that of the next job, or false. Nothing
-- else may change the lane until it is closed.
function lanes.open(key)
  local runs = call("ZRANGE", key, "0", "1", "WITHSCORES")
  local rank, last = span(runs, 1)
  return { key = key, runs = runs, at = 1, rank = rank, last = last, whole = not runs[3], cut = false }
end

local function next_run(cursor, wanted)
  local runs, at = cursor.runs, cursor.at + 2
  if not runs[at] and not cursor.whole then
    local read = #runs / 2
    local more = call("ZRANGE", cursor.key, format("%d", read), format("%d", read + wanted), "WITHSCORES")
    for i = 1, #more do runs[at + i - 1] = more[i] end
    cursor.whole = #more / 2 <= wanted
  end
  cursor.at, cursor.cut, cursor.rank = at, false, false
  if runs[at] then cursor.rank, cursor.last = span(runs, at) end
end

-- Appends up to `count` sequence numbers to `seqs`, and returns how many. `wanted` is how many the
-- caller may take in all, so that it can read ahead.
function lanes.take(cursor, count, wanted, seqs)
  local before = #seqs
  local n, limit = before, before + count
  while cursor.rank and n < limit do
    local rank = cursor.rank
    local number, taken = rank % BAND, math.min(cursor.last - rank + 1, limit - n)
    seqs[n + 1] = cursor.cut and format("%d", number) or cursor.runs[cursor.at]
    for i = 1, taken - 1 do seqs[n + 1 + i] = format("%d", number + i) end
    n = n + taken
    if rank + taken > cursor.last then
      next_run(cursor, math.min(wanted, math.ceil(wanted / taken)))
    else
      cursor.rank, cursor.cut = rank + taken, true
    end
  end
  return n - before
end

function lanes.close(cursor)
  local runs, at, spent = cursor.runs, cursor.at, {}
  for i = 1, cursor.cut and at or at - 2, 2 do spent[#spent + 1] = runs[i] end
  if cursor.cut then call("ZADD", cursor.key, runs[at + 1], format("%d", cursor.rank % BAND)) end
  many("ZREM", cursor.key, spent)
end

return lanes
