-- A queue's due set: delayed jobs and retries by sequence number, and features' timers, which start with a letter.
local KEY = require("runtime/key_names")
local calls = require("runtime/calls")
local context = require("runtime/context")
local records = require("jobs/records")

local prefix = context.prefix

local timers = {}

-- Claimers keep their own time, so they must hear of a due time that comes before all the others.
local function announce(queue, at)
  local _, first = calls.first(prefix .. KEY.due .. queue)
  if at <= first then require("dispatch/wake").queue(queue) end
end

function timers.set(queue, member, at)
  redis.call("ZADD", prefix .. KEY.due .. queue, calls.int(at), member)
  announce(queue, at)
end

function timers.clear(queue, member)
  redis.call("ZREM", prefix .. KEY.due .. queue, member)
end

function timers.add(jobs)
  local entries, earliest, due, score = {}, context.NEVER, nil, nil
  for i = 1, #jobs do
    local job = jobs[i]
    if job.due ~= due then due, score, earliest = job.due, calls.int(job.due), math.min(earliest, job.due) end
    entries[2 * i - 1], entries[2 * i] = score, job.seq
  end
  calls.many("ZADD", prefix .. KEY.due .. jobs[1].queue, entries)
  announce(jobs[1].queue, earliest)
end

function timers.remove(jobs)
  calls.many("ZREM", prefix .. KEY.due .. jobs[1].queue, records.seqs(jobs))
end

-- Makes up to `limit` of a queue's due jobs ready, and returns how many there were.
function timers.promote(queue, limit)
  local due, seqs = calls.due(prefix .. KEY.due .. queue, limit), {}
  for _, member in ipairs(due) do
    if tonumber(member) then
      seqs[#seqs + 1] = member
    else
      context.features().source(string.sub(member, 1, 1)).fall_due(queue, string.sub(member, 2))
    end
  end
  require("jobs/transitions").admit(records.load(seqs), "ready")
  return #due
end

return timers
