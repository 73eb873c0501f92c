-- A queue's due set: delayed jobs and retries by sequence number, and groups as "g" + task TAB key.
local batch = require("runtime/write_buffer")
local context = require("runtime/context")

local earliest = {}

local timers = {}

function timers.set(queue, member, at)
  batch.add("ZADD", "due:" .. queue, context.int(at), member)
  earliest[queue] = math.min(earliest[queue] or at, at)
end

function timers.clear(queue, member)
  batch.add("ZREM", "due:" .. queue, member)
end

function timers.add(job)
  timers.set(job.queue, job.seq, job.due)
end

function timers.remove(job)
  timers.clear(job.queue, job.seq)
end

-- The first whole millisecond that is at least `ms` away, so that nothing starts early.
function timers.after(ms)
  return ms > 0 and math.ceil(context.micros / 1000) + ms or context.now
end

-- Makes up to `limit` of a queue's due jobs ready, and returns how many there were.
function timers.promote(queue, limit)
  local due, seqs = batch.due("due:" .. queue, limit), {}
  for _, member in ipairs(due) do
    if tonumber(member) then seqs[#seqs + 1] = member else require("features/batches").ripen(queue, string.sub(member, 2)) end
  end
  local loaded, jobs = require("jobs/records").load(seqs), require("jobs/transitions")
  for _, seq in ipairs(seqs) do jobs.admit(loaded[seq], "ready") end
  return #due
end

-- Claimers set their own timers, so they must hear of a due time that comes before all the others.
function context.writers.timers()
  for queue, at in pairs(earliest) do
    local _, first = batch.first("due:" .. queue)
    if first and at <= first then require("dispatch/wake").queue(queue) end
    earliest[queue] = nil
  end
end

return timers
