-- Edges between jobs. A parent's `children` set holds the jobs that wait for it, and a child counts the
-- parents it still waits for in `x.waiting`.
-- A child with `x.inputs` reads its parents' results, so it pins them until it is done with them.
local context = require("runtime/context")
local jobs = require("jobs/transitions")
local records = require("jobs/records")
local work = require("runtime/continuations")

local prefix = context.prefix
local HOW = { dead = "is dead", cancelled = "was cancelled", deleted = "was deleted" }

local dependents = {}

local function pin(parent, amount)
  local filed = parent.state == "complete" or parent.state == "cancelled"
  if filed then require("jobs/retention").remove(parent) end
  local x = records.extras(parent)
  x.pins = (x.pins or 0) + amount
  if x.pins == 0 then x.pins = nil end
  if filed then require("jobs/retention").add(parent) end
end

-- `cause` is the job at the root of a cascade.
local function cancel(child, id, how, cause)
  records.extras(child).cause = cause
  jobs.abandon(child, "cancelled", "its dependency " .. id .. " " .. HOW[how])
end

-- Makes `child` wait for `parents`. Returns one that has already failed, if any has.
function dependents.link(child, parents)
  local x, failed = records.extras(child), nil
  x.depends = true
  for _, parent in ipairs(parents) do
    if x.inputs then
      redis.call("RPUSH", prefix .. "inputs:" .. child.seq, parent.seq)
      pin(parent, 1)
    end
    if not jobs.ENDED[parent.state] then
      records.extras(parent).children = true
      x.waiting = (x.waiting or 0) + redis.call("SADD", prefix .. "children:" .. parent.seq, child.seq)
      if x.waiting == 0 then x.waiting = nil end
    elseif parent.state ~= "complete" then
      failed = parent
    end
  end
  return failed
end

function dependents.doom(child, parent)
  cancel(child, parent.id, parent.state, parent.x and parent.x.cause or parent.id)
end

-- The duty to release or cancel the children is recorded with the end itself.
function dependents.ended(job, how)
  local x = job.x
  if x.children then
    x.children = nil
    -- Renamed, as a replayed parent may gain new children while these are still being told.
    context.meta.seq = context.meta.seq + 1
    local edges = "edges:" .. context.int(context.meta.seq)
    redis.call("RENAME", prefix .. "children:" .. job.seq, prefix .. edges)
    work.add({ kind = "dependents", edges = edges, id = job.id, how = how, cause = x.cause or job.id })
  end
  -- A dead letter keeps its inputs for a replay.
  if x.inputs and how ~= "dead" then
    x.inputs = nil
    work.add({ kind = "unpin", seq = job.seq })
  end
end

function dependents.resolve(item, room)
  local seqs = redis.call("SPOP", prefix .. item.edges, room)
  local loaded = records.load(seqs)
  for _, seq in ipairs(seqs) do
    local child = loaded[seq]
    if child and child.x and child.x.waiting and child.state ~= "cancelled" then
      local x = records.extras(child)
      x.waiting = x.waiting > 1 and x.waiting - 1 or nil
      -- A child that was buried while it waited is cancelled too, or a replay would run it regardless.
      if item.how ~= "complete" then
        cancel(child, item.id, item.how, item.cause)
      elseif child.state == "blocked" and not x.waiting then
        child.due = math.max(child.due, context.now)
        jobs.admit(child, "ready")
      end
    end
  end
  return #seqs < room, #seqs
end

function dependents.unpin(item, room)
  local seqs = redis.call("LPOP", prefix .. "inputs:" .. item.seq, room) or {}
  local loaded = records.load(seqs)
  for _, seq in ipairs(seqs) do
    if loaded[seq] then pin(loaded[seq], -1) end
  end
  return #seqs < room, #seqs
end

return dependents
