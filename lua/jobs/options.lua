-- Works out what applies to a job from its own options, its task's and an operator's.
local policy = require("jobs/policy")

local NOTHING = {}

local options = {}

-- A burst belongs to its rate: an override's rate does not inherit the burst of the code's.
function options.burst(document)
  local override = document.override or NOTHING
  return override.burst or not override.rate_limit and (document.defaults or NOTHING).burst or nil
end

-- A task's override. An old name that has none of its own follows its task's.
function options.override(name)
  local document = policy.task(name)
  local owner = document.defaults and document.defaults.alias_of
  return document.override or owner and policy.task(owner).override
end

-- The set of all the names, new and old, of the task that has this one.
function options.names(name)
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
function options.of(job, name)
  local override = options.override(job.task)
  local extras, defaults = job.extras, policy.task(job.task).defaults
  return override and override[name] or extras and extras[name] or defaults and defaults[name] or default(name)
end

return options
