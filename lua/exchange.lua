-- flags: allow-oom
-- A worker process's one call: takes what it has finished, and gives back new claims.
--
-- In:  done (sequence number and claim of each job that completed with no result), reports (see
--      outcome.apply, each with seq and claim), epoch, and an order (see claim). An exchange from an
--      earlier epoch was left on a socket that the worker gave up, and claims nothing.
-- Out: the fields lost (the lease is gone) or stale; refused (claims that were no longer held); and
--      first (claim number), kinds, groups, turn, more, throttled, wait. Then, for the claimed jobs,
--      lists of sequence numbers, ids, indexes into kinds, payloads, and the labels that kinds point to.
-- Events: completed, retrying, dead, cancelled, released, ready, started.
local commit = require("commit")
local context = require("context")

local request, meta = context.request, context.meta
local lease = request.lease
local reply = {}

local function finish(done, reports)
  local outcome, seqs, refused = require("outcome"), {}, {}
  for i = 1, #done, 2 do seqs[#seqs + 1] = done[i] end
  for _, report in ipairs(reports) do seqs[#seqs + 1] = report.seq end
  local loaded = require("records").load(seqs)
  for i = 1, #done, 2 do
    local job = loaded[done[i]]
    if outcome.holds(job, lease, done[i + 1]) then outcome.complete(job) else refused[#refused + 1] = done[i + 1] end
  end
  for _, report in ipairs(reports) do
    local job = loaded[report.seq]
    if outcome.holds(job, lease, report.claim) then
      outcome.apply(job, report)
    else
      refused[#refused + 1] = report.claim
    end
  end
  reply.refused = refused[1] and refused
end

-- Jobs that look alike to the worker share one description, their kind.
local function describe(jobs)
  local policy, records = require("policy"), require("records")
  local kinds, shared, seqs, ids, indexes, labels = {}, {}, {}, {}, {}, {}
  for i = 1, #jobs do
    local job = jobs[i]
    local x = job.x
    local index = not x and shared[job.task]
    if not index or kinds[index + 1].queue ~= job.queue then
      index = #kinds
      local kind = { queue = job.queue, task = job.task, timeout = policy.option(job, "timeout") }
      if x then
        kind.retries, kind.isolate, kind.blob, kind.inputs = job.retries, x.isolate, x.payload_blob, x.inputs
        if x.label then
          kind.label = #labels
          labels[#labels + 1] = records.fetch("labels:", { job.seq })[job.seq]
        end
      else
        shared[job.task] = index
      end
      kinds[index + 1] = kind
    end
    seqs[i], ids[i], indexes[i] = job.seq, job.id, index
  end
  local found, payloads = records.fetch("payloads:", seqs), {}
  for i = 1, #seqs do payloads[i] = found[seqs[i]] or "" end
  reply.first, reply.kinds = jobs[1].claim, kinds
  return { cjson.encode(reply), seqs, ids, indexes, payloads, labels }
end

if request.done or request.reports then finish(request.done or {}, request.reports or {}) end
if context.now >= meta.chores or context.now >= meta.swept + 1000 then require("housekeeping")() end

local epoch = redis.call("HGET", context.prefix .. "lease:" .. lease, "epoch")
if tonumber(epoch) ~= request.epoch or request.leaving then
  -- It may have been woken, so it passes the wake-up on.
  for _, queue in ipairs(request.queues) do require("wake").queue(queue[1]) end
  commit.all()
  reply.lost, reply.stale = not epoch, tonumber(epoch) ~= request.epoch
  return { cjson.encode(reply) }
end

commit.indexes()
local claim = require("claim")
local haul = claim.take(request)
for _, queue in ipairs(request.queues) do require("wake").spare(queue[1], request.profile) end
commit.all()
reply.turn, reply.more, reply.throttled, reply.wait = haul.turn, haul.more, haul.throttled, claim.wait(haul)
reply.groups = haul.groups[1] and haul.groups
return haul.jobs[1] and describe(haul.jobs) or { cjson.encode(reply) }
