-- What applies to a task or a queue. Each has one JSON document in the meta hash:
--   task:NAME   defaults (registered from code), override, paused, action
--   queue:NAME  override, paused, retention
local NOTHING = {}
local cache = { ["task:"] = {}, ["queue:"] = {} }
local tasks, queues = cache["task:"], cache["queue:"]

local policy = {}

local function load(kind, names)
  local known, fields, wanted = cache[kind], {}, {}
  for _, name in ipairs(names) do
    if not known[name] then fields[#fields + 1], wanted[#wanted + 1] = kind .. name, name end
  end
  if #fields == 0 then return end
  for i, stored in ipairs(redis.call("HMGET", KEYS[1], unpack(fields))) do
    known[wanted[i]] = stored and cjson.decode(stored) or {}
  end
end

function policy.preload(names)
  load("task:", names)
end

function policy.task(name)
  if not tasks[name] then load("task:", { name }) end
  return tasks[name]
end

function policy.queue(name)
  if not queues[name] then load("queue:", { name }) end
  return queues[name]
end

-- Saves a document that `policy.task` or `policy.queue` returned. `scope` is "task" or "queue".
function policy.save(scope, name)
  local document = cache[scope .. ":"][name]
  if next(document) then
    redis.call("HSET", KEYS[1], scope .. ":" .. name, cjson.encode(document))
  else
    redis.call("HDEL", KEYS[1], scope .. ":" .. name)
  end
end

-- A task's or a queue's setting: the operator's override, else what the code registered.
function policy.setting(document, name)
  return (document.override or NOTHING)[name] or (document.defaults or NOTHING)[name]
end

-- A burst belongs to its rate: an override's rate does not inherit the burst of the code's.
function policy.burst(document)
  local override = document.override or NOTHING
  return override.burst or not override.rate_limit and (document.defaults or NOTHING).burst or nil
end

-- A task's override. An old name that has none of its own follows its task's.
function policy.override(name)
  local document = tasks[name] or policy.task(name)
  local owner = document.defaults and document.defaults.alias_of
  return document.override or owner and policy.task(owner).override
end

-- The set of all the names, new and old, of the task that has this one.
function policy.names(name)
  local owner = policy.setting(policy.task(name), "alias_of") or name
  local names = { [name] = true, [owner] = true }
  for alias in pairs(policy.setting(policy.task(owner), "aliases") or NOTHING) do names[alias] = true end
  return names
end

local function default(name)
  if name == "retry" then return { strategy = "exponential", base = 5000, cap = 600000, jitter = true } end
  return name == "timeout" and 300000 or name == "max_retries" and 5 or nil
end

-- A job's option: the operator's override, else the job's own, else its task's, else the default.
function policy.option(job, name)
  local override = policy.override(job.task)
  local x, defaults = job.x, tasks[job.task].defaults
  return override and override[name] or x and x[name] or defaults and defaults[name] or default(name)
end

return policy
