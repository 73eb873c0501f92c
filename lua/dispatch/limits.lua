-- Pauses, rate limits and concurrency limits, as gates. A gate's `room` is how many more jobs may
-- start through it now. Reading a gate writes nothing.
local context = require("runtime/context")
local policy = require("jobs/policy")

local meta, prefix = context.meta, context.prefix
local gates = { task = {}, queue = {} }
local rated = {}

local limits = {}

local function open(scope, name)
  local document = policy[scope](name)
  local gate = { room = math.huge, slots = math.huge, started = 0 }
  gates[scope][name] = gate
  local most, rate = policy.setting(document, "max_concurrent"), policy.setting(document, "rate_limit")
  if document.paused or most == 0 or rate and rate.count == 0 then
    gate.room, gate.shut = 0, true
    return gate
  end
  if most then
    gate.slots = most - require("jobs/counts").running(scope == "queue" and name or "", scope == "task" and name or "")
    for alias in pairs(policy.setting(document, "aliases") or {}) do
      gate.slots = gate.slots - require("jobs/counts").running("", alias)
    end
    gate.room = gate.slots
  end
  if rate then
    gate.bucket = require("dispatch/buckets").open(scope .. ":" .. name, rate, policy.burst(document))
    gate.room = math.min(gate.room, math.floor(gate.bucket.tokens))
    rated[#rated + 1] = gate
  end
  return gate
end

-- A task's old names pass through its gate, unless an operator has set something on the old name itself.
function limits.task(name)
  if gates.task[name] then return gates.task[name] end
  local document = policy.task(name)
  local owner = not (document.paused or document.override) and policy.setting(document, "alias_of")
  gates.task[name] = owner and (gates.task[owner] or open("task", owner)) or open("task", name)
  return gates.task[name]
end

function limits.queue(name)
  return gates.queue[name] or open("queue", name)
end

-- How many more jobs the namespace's quota lets run.
function limits.namespace()
  local most = context.quota and context.quota.max_running
  return most and most - meta.running or math.huge
end

function limits.started(source, count)
  local of_queue = limits.queue(source.queue)
  source.gate.started, of_queue.started = source.gate.started + count, of_queue.started + count
end

-- Spends the tokens for the jobs that started.
function limits.charge()
  for _, gate in ipairs(rated) do
    if gate.started > 0 then require("dispatch/buckets").spend(gate.bucket, gate.started) end
  end
end

-- Has the queue woken when any running job ends.
function limits.starve(queue)
  redis.call("SADD", prefix .. "starved", queue)
  meta.starved = 1
end

function limits.slot_freed()
  for _, queue in ipairs(redis.call("SMEMBERS", prefix .. "starved")) do require("dispatch/wake").queue(queue) end
  redis.call("DEL", prefix .. "starved")
  meta.starved = 0
end

-- For a closed gate with jobs behind it: arranges a wake-up, or returns when to look again.
function limits.wait(gate, queue)
  if gate.shut then return context.NEVER end
  if gate.bucket and gate.bucket.tokens < 1 then return require("dispatch/buckets").refilled(gate.bucket, 1) end
  limits.starve(queue)
  return context.NEVER
end

return limits
