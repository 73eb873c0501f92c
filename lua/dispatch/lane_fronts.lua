-- Reads lanes, and takes jobs out of them; see lanes for how they are laid out.
local lanes = require("dispatch/lanes")
local many = require("runtime/calls").many

local BAND, call, format = lanes.BAND, redis.call, string.format

local fronts = {}

-- The first and last ranks of the run at this index of a reply with scores.
local function span(reply, index)
  local last = tonumber(reply[index + 1])
  return last - last % BAND + reply[index], last
end

-- Removes some of the ranks from `first` to `last`, and returns the first that is left to remove.
local function cut(key, first, last)
  local run = call("ZRANGE", key, format("%d", first), "+inf", "BYSCORE", "LIMIT", "0", "1", "WITHSCORES")
  local run_first, run_last = span(run, 1)
  if run_first < first then call("ZADD", key, format("%d", first - 1), run[1]) else call("ZREM", key, run[1]) end
  if run_last > last then call("ZADD", key, run[2], format("%d", (last + 1) % BAND)) end
  return run_last + 1
end

function fronts.remove(key, jobs)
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
function fronts.first(key, from)
  local run = call("ZRANGE", key, from and format("%d", from) or "-inf", "+inf", "BYSCORE", "LIMIT", "0", "1",
    "WITHSCORES")
  return run[1] and (span(run, 1))
end

-- A cursor takes jobs from the front of a lane. Its `rank` is that of the next job, or false. Nothing
-- else may change the lane until it is closed.
function fronts.open(key)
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
function fronts.take(cursor, count, wanted, seqs)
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

function fronts.close(cursor)
  local runs, at, spent = cursor.runs, cursor.at, {}
  for i = 1, cursor.cut and at or at - 2, 2 do spent[#spent + 1] = runs[i] end
  if cursor.cut then call("ZADD", cursor.key, runs[at + 1], format("%d", cursor.rank % BAND)) end
  many("ZREM", cursor.key, spent)
end

return fronts
