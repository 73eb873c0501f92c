-- flags: allow-oom
-- A worker process's one call: takes what it has finished, and gives back new claims.
--
-- In:  done and claims (sequence numbers and claims of the jobs that completed) with results (for each,
--      its result's place in ARGV, or 0); reports (the other endings: see outcome.apply, each with seq
--      and claim); epoch; leaving; offer (make one, see offers, if this many slots stay free); and an
--      order (see claim). An exchange from an earlier epoch was left on a socket that the worker gave
--      up, and claims nothing.
-- Out: the fields lost (the lease is gone) or stale; refused (claims that were no longer held); and
--      first (claim number), groups, turn, more, throttled, wait, offers (the change in the number of
--      slots offered). Then, if jobs were claimed: kinds (JSON),
--      each job's index into those (none if there is one kind), sequence numbers and ids (as
--      lines), payloads, and the labels that kinds point to.
-- Events: completed, retrying, dead, cancelled, released, ready, started.
local commit = require("runtime/commit")
local context = require("runtime/context")

local request, meta = context.request, context.meta
local lease = request.lease
local reply = {}

local function refuse(claim)
  reply.refused = reply.refused or {}
  table.insert(reply.refused, claim)
end

local function finish(reports)
  local outcome, seqs = require("jobs/outcomes"), {}
  for i, report in ipairs(reports) do seqs[i] = report.seq end
  local loaded = require("jobs/records").load(seqs)
  for _, report in ipairs(reports) do
    local job = loaded[report.seq]
    if outcome.holds(job, lease, report.claim) then outcome.apply(job, report) else refuse(report.claim) end
  end
end

-- Jobs that look alike to the worker share one description, their kind.
local function describe(haul)
  local policy, jobs = require("jobs/policy"), haul.jobs
  local kinds, indexes, labels, shared = {}, {}, {}, {}
  for i = 1, #jobs do
    local job = jobs[i]
    local index = job.index
    if not index then
      local x = job.x or {}
      local kind = {
        queue = job.queue, task = job.task, timeout = policy.option(job, "timeout"), retries = job.retries,
        isolate = x.isolate, blob = x.payload_blob, inputs = x.inputs, label = x.label and #labels,
      }
      if x.label then labels[#labels + 1] = require("jobs/records").fetch("labels:", { job.seq })[job.seq] end
      local text = cjson.encode(kind)
      index = shared[text] or #kinds
      kinds[index + 1], shared[text], job.index = text, index, index
    end
    indexes[i] = index
  end
  reply.first = meta.claims - #jobs + 1
  return {
    cjson.encode(reply), kinds, kinds[2] and indexes or {}, table.concat(haul.seqs, "\n"), table.concat(haul.ids, "\n"),
    require("dispatch/express").payloads(haul), labels,
  }
end

local reports = request.reports or {}
if request.done then
  local seqs, claims, bodies = request.done, request.claims, request.results
  for _, i in ipairs(require("dispatch/express").complete(lease, seqs, claims, bodies)) do
    reports[#reports + 1] = { kind = "complete", seq = seqs[i], claim = claims[i], body = bodies and bodies[i] }
  end
end
if reports[1] then finish(reports) end
if context.untidy() then require("dispatch/housekeeping")() end

local epoch = redis.call("HGET", context.prefix .. "lease:" .. lease, "epoch")
if tonumber(epoch) ~= request.epoch or request.leaving then
  -- It may have been woken, so it passes the wake-up on.
  for _, queue in ipairs(request.queues) do require("dispatch/wake").queue(queue[1]) end
  commit.all()
  reply.lost, reply.stale = not epoch, tonumber(epoch) ~= request.epoch
  return { cjson.encode(reply) }
end

commit.indexes()
local claim = require("dispatch/claim")
local unused = request.offer and require("dispatch/handoff").withdraw(lease) or 0
request.slots = request.slots + unused
local haul = claim.take(request)
local offered = request.offer and not (haul.more or request.skip) and request.slots - #haul.jobs >= request.offer
if offered then require("dispatch/handoff").make(lease, request.profile, request.queues) end
reply.offers = (offered and 1 or 0) - unused
for _, queue in ipairs(request.queues) do require("dispatch/wake").spare(queue[1], request.profile) end
commit.all()
reply.turn, reply.more, reply.throttled, reply.wait = haul.turn, haul.more, haul.throttled, claim.wait(haul)
reply.groups = haul.groups[1] and haul.groups
return haul.jobs[1] and describe(haul) or { cjson.encode(reply) }
