-- Creates jobs with any options: first decides about all of them, then writes.
--
-- A run describes `count` like jobs: task, and optionally queue, priority, delay, at, expires,
-- unique_for, depends_on (ids), follow (join the first parent's queue), chosen (the id is the user's),
-- size (of a payload blob) and x (extras, as JSON).
-- For each job ARGV holds its id, its payload, and its label if `x.label`.
local context = require("runtime/context")
local jobs = require("jobs/transitions")
local policy = require("jobs/policy")
local records = require("jobs/records")

local prefix, now = context.prefix, context.now

local submit = {}

local function after(ms)
  return require("dispatch/timers").after(ms)
end

local function draft(run, id, payload)
  local defaults = policy.task(run.task).defaults or {}
  local x = run.x and cjson.decode(run.x)
  if not defaults.queue and (run.queue == "default" or run.priority == 0) then
    x = x or {}
    x.fixed = { queue = run.queue == "default" or nil, priority = run.priority == 0 or nil }
  end
  local expires = not (x and x.expires_at) and (run.expires or defaults.expires)
  if expires or run.unique_for or defaults.batch then
    x = x or {}
    if expires then x.expires_at = now + expires end
    if run.unique_for then x.unique_until = now + run.unique_for end
    if defaults.batch and not x.key then x.group = x.group or "" end
  end
  return {
    id = id, queue = run.queue or defaults.queue or "default", task = run.task, lease = "", x = x,
    priority = run.priority or defaults.priority or 0, retries = 0, size = run.size or #payload,
    created = now, due = run.at or run.delay and after(run.delay) or now, started = 0, finished = 0, claim = 0,
  }
end

-- Returns nil for a job to create, {existing = id} for a duplicate, or {reason, message, wait}.
local function judge(run, job, seen, atomic)
  local x = job.x or {}
  if run.chosen and (seen[job.id] or records.find(job.id)) then return { existing = job.id } end
  for i, id in ipairs(run.depends_on or {}) do
    local parent = seen[id] or records.find(id)
    if not parent then return { reason = "JOB_NOT_FOUND", message = "dependency not found: " .. id } end
    if run.follow and i == 1 then job.queue = parent.queue end
  end
  local held = x.unique and "\t" .. job.queue .. "\t" .. x.unique
  local holder = held and (seen[held] or require("features/unique").holder(job.queue, x.unique))
  local rival = holder and (seen[holder] or records.find(holder))
  if rival and not policy.names(job.task)[rival.task] then
    local message = "unique key '" .. x.unique .. "' is held by job " .. holder .. " of another task, " .. rival.task
    return { reason = "DUPLICATE_JOB", message = message }
  elseif rival and not seen[held] and require("features/unique").yields(rival) then
    job.predecessor = rival
  elseif holder and atomic then
    return { reason = "DUPLICATE_JOB", message = "unique key '" .. x.unique .. "' is held by job " .. holder }
  elseif holder then
    return { existing = holder, replace = x.debounce }
  end
  if x.payload_blob and redis.call("EXISTS", prefix .. "blob:" .. x.payload_blob) == 0 then
    return { reason = "OUT_OF_MEMORY", message = "Redis did not keep the payload; it may be out of memory" }
  end
  if context.quota or x.key then
    local quota = require("dispatch/quota")
    local reason, message, wait = quota.admit(job.queue, x.key)
    if reason then return { reason = reason, message = message, wait = wait, drop = quota.drops and not atomic } end
  end
  if held then seen[held] = job.id end
end

local function store_bodies(job, entry)
  local x = job.x
  if x and x.payload_blob then redis.call("PERSIST", prefix .. "blob:" .. x.payload_blob) end
  records.put("payloads:", job, entry.payload)
  if entry.label then
    records.put("labels:", job, entry.label)
    job.size = job.size + #entry.label
  end
end

local function create(entry, dropped)
  local job, run = entry.job, entry.run
  records.create(job)
  store_bodies(job, entry)
  local failed
  if run.depends_on then
    local parents = {}
    for i, id in ipairs(run.depends_on) do parents[i] = records.find(id) end
    failed = require("features/dependencies").link(job, parents)
  end
  if dropped and not failed then return jobs.abandon(job, "dead", dropped.reason .. ": " .. dropped.message) end
  if job.predecessor then require("features/unique").supersede(job.predecessor, job) end
  if job.x and job.x.unique then require("features/unique").take(job) end
  jobs.admit(job, "enqueued")
  if failed then require("features/dependencies").doom(job, failed) end
end

-- A debounced job that has not started takes the newest payload, and waits afresh.
local function replace(job, entry)
  if not job or job.state == "running" or jobs.ENDED[job.state] then return end
  local x, newer = records.extras(job), entry.job
  if x.payload_blob and x.payload_blob ~= newer.x.payload_blob then
    redis.call("UNLINK", prefix .. "blob:" .. x.payload_blob)
  end
  if x.label and not entry.label then records.drop("labels:", job) end
  x.payload_blob, x.label, job.size = newer.x.payload_blob, newer.x.label, newer.size
  store_bodies(job, entry)
  jobs.lift(job)
  job.due, x.expires_at = newer.due, newer.x.expires_at
  require("features/unique").take(job)
  jobs.admit(job, "scheduled")
end

-- Bodies start at ARGV[cursor]. With `atomic`, one refusal ends the script before any write. With
-- `patient`, a job over quota is refused even where it would be dropped, as its sender will wait.
-- Returns the verdicts that are not "created", by the job's index from 0.
function submit.runs(runs, cursor, atomic, patient)
  local entries, seen, verdicts = {}, {}, {}
  for _, run in ipairs(runs) do
    for _ = 1, run.count or 1 do
      local job = draft(run, ARGV[cursor], ARGV[cursor + 1])
      local entry = { run = run, job = job, payload = ARGV[cursor + 1] }
      cursor = cursor + 2
      if job.x and job.x.label then entry.label, cursor = ARGV[cursor], cursor + 1 end
      local verdict = judge(run, job, seen, atomic)
      if verdict and patient then verdict.drop = nil end
      if verdict and verdict.reason and atomic then
        context.refuse(verdict.reason, verdict.message .. " (entry " .. #entries + 1 .. "; nothing was enqueued)")
      end
      if not verdict or verdict.drop then seen[job.id] = job end
      entry.verdict = verdict
      entries[#entries + 1] = entry
    end
  end
  if context.writers.quota then context.writers.quota() end
  for _, run in ipairs(runs) do
    if not policy.task(run.task).defaults then require("features/registration").note_early(run.task) end
  end
  local named = {}
  context.audited = {}
  for i, entry in ipairs(entries) do
    local verdict, queue = entry.verdict, entry.job.queue
    if not verdict or verdict.drop then
      named[queue] = named[queue] or require("dispatch/wake").profiles(queue)
      create(entry, verdict)
    elseif verdict.replace then
      replace(records.find(verdict.existing), entry)
    end
    if verdict then verdicts[tostring(i - 1)] = verdict end
    if not verdict or verdict.drop or verdict.replace then
      table.insert(context.audited, verdict and verdict.existing or entry.job.id)
    end
  end
  return verdicts
end

return submit
