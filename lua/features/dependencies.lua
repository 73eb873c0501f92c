-- Edges between jobs. A parent lists the jobs that wait for it, in the order of their enqueue, and a
-- child counts the parents it still waits for in `extras.waiting`.
-- A child with `extras.inputs` reads its parents' results, so it pins them until it is done with them.
local KEY = require("runtime/key_names")
local calls = require("runtime/calls")
local commit = require("runtime/commit")
local context = require("runtime/context")
local continuations = require("runtime/continuations")
local records = require("jobs/records")
local transitions = require("jobs/transitions")

local prefix, ENDED = context.prefix, transitions.ENDED
local HOW = { dead = "is dead", cancelled = "was cancelled", deleted = "was deleted" }
-- For each new job, its parents.
local parents_of = {}

-- Hooks for each part that a job can play.
local waiting, child, parent, format1_parent = {}, {}, {}, {}
local dependencies = { waiting = waiting, child = child, parent = parent, format1_parent = format1_parent }

-- `cause` is the job at the root of a cascade.
local function cancel(jobs, id, how, cause)
  for _, job in ipairs(jobs) do records.edit(job).cause = cause end
  transitions.abandon(jobs, "cancelled", "its dependency " .. id .. " " .. HOW[how])
end

-- Makes `job` wait for `parents`, which are all different. Returns one that has already failed, if any has.
-- Edges gather in `edges`, by parent, for `dependencies.store`.
function dependencies.link(job, parents, edges)
  local extras, failed = records.edit(job), nil
  for _, one in ipairs(parents) do
    if extras.inputs then require("jobs/retention").pin(one, 1) end
    if not ENDED[one.state] then
      edges[one], extras.waiting = edges[one] or {}, (extras.waiting or 0) + 1
      table.insert(edges[one], job.seq)
    elseif one.state ~= "complete" then
      failed = one
    end
  end
  if extras.inputs then calls.many("RPUSH", prefix .. KEY.inputs .. job.seq, records.seqs(parents)) end
  return failed
end

function dependencies.store(edges)
  for one, seqs in pairs(edges) do
    records.edit(one).dependents = true
    calls.many("RPUSH", prefix .. KEY.dependents .. one.seq, seqs)
  end
end

function waiting.waits()
  return "blocked"
end

-- A run has depends_on (ids), and perhaps follow (join the first parent's queue).
function child.judge(job, run)
  if not parents_of[run] then
    local parents = {}
    for i, id in ipairs(run.depends_on) do
      parents[i] = records.find(id)
      if not parents[i] then return { reason = "JOB_NOT_FOUND", message = "dependency not found: " .. id } end
    end
    parents_of[run] = parents
  end
  parents_of[job] = parents_of[run]
  if run.follow then job.queue = parents_of[job][1].queue end
end

function child.created(jobs)
  local edges = {}
  for _, job in ipairs(jobs) do
    local failed = parents_of[job] and dependencies.link(job, parents_of[job], edges)
    if failed then
      -- Once it has been given a state.
      commit.index(function()
        local cause = failed.extras and failed.extras.cause or failed.id
        if job.state ~= "cancelled" then cancel({ job }, failed.id, failed.state, cause) end
      end)
    end
  end
  dependencies.store(edges)
end

-- A dead letter keeps its inputs for a replay.
function child.moved(jobs, _, to)
  if to ~= "complete" and to ~= "cancelled" and to ~= "deleted" then return end
  for _, job in ipairs(jobs) do
    if job.extras.inputs then
      records.edit(job).inputs = nil
      continuations.add({ kind = "unpin", seq = job.seq })
    end
  end
end

-- The duty to release or cancel the children is recorded with the end itself.
local function tell_dependents(jobs, how, field, name)
  for _, job in ipairs(jobs) do
    records.edit(job)[field] = nil
    -- Renamed, as a replayed parent may gain new children while these are still being told.
    context.meta.seq = context.meta.seq + 1
    local edges = KEY.edges .. calls.int(context.meta.seq)
    redis.call("RENAME", prefix .. name .. job.seq, prefix .. edges)
    continuations.add({
      kind = "dependents", edges = edges, id = job.id, how = how, cause = job.extras.cause or job.id,
      listed = field == "dependents" or nil,
    })
  end
end

function parent.moved(jobs, _, to)
  if ENDED[to] or to == "deleted" then tell_dependents(jobs, to, "dependents", KEY.dependents) end
end

function format1_parent.moved(jobs, _, to)
  if ENDED[to] or to == "deleted" then tell_dependents(jobs, to, "children", KEY.format1_children) end
end

-- Lets the children of a job that never runs go, as if it had completed.
function dependencies.release(job)
  if job.extras.dependents then parent.moved({ job }, job.state, "complete") end
  if job.extras.children then format1_parent.moved({ job }, job.state, "complete") end
end

function dependencies.resolve(item, room)
  local seqs, settled = redis.call(item.listed and "LPOP" or "SPOP", prefix .. item.edges, room) or {}, {}
  local jobs = records.load(seqs)
  for i = 1, #seqs do
    local job = jobs[i]
    if job and job.extras and job.extras.waiting and job.state ~= "cancelled" then
      local extras = records.edit(job)
      extras.waiting = extras.waiting > 1 and extras.waiting - 1 or nil
      -- A child that was buried while it waited is cancelled too, or a replay would run it regardless.
      if item.how ~= "complete" then
        settled[#settled + 1] = job
      elseif job.state == "blocked" and not extras.waiting then
        settled[#settled + 1], job.due = job, math.max(job.due, context.now)
      end
    end
  end
  if item.how == "complete" then
    transitions.admit(settled, "ready")
  else
    cancel(settled, item.id, item.how, item.cause)
  end
  return #seqs < room, #seqs
end

function dependencies.unpin(item, room)
  local seqs = redis.call("LPOP", prefix .. KEY.inputs .. item.seq, room) or {}
  local jobs = records.load(seqs)
  for i = 1, #seqs do
    if jobs[i] then require("jobs/retention").pin(jobs[i], -1) end
  end
  return #seqs < room, #seqs
end

return dependencies
