-- Changes a task's or a queue's document so that the change applies at once.
local KEY = require("runtime/key_names")
local context = require("runtime/context")
local policy = require("jobs/policy")

local settings = {}

local function summary(document)
  local rate, batch = policy.setting(document, "rate_limit") or {}, policy.setting(document, "batch") or {}
  local per_key, aliases = policy.setting(document, "max_per_key"), {}
  for alias in pairs(policy.setting(document, "aliases") or {}) do aliases[#aliases + 1] = alias end
  table.sort(aliases)
  -- An old name may be under its task's limit, and so have parked keys with no limit of its own.
  local owner = policy.setting(document, "alias_of")
  return {
    per_key = (per_key or owner) and cjson.encode({ per_key or -1, owner or "", aliases }),
    batch = cjson.encode({ batch.max_size or -1, batch.max_delay or -1, batch.grace or -1 }),
    gate = cjson.encode({ document.paused or false, policy.setting(document, "max_concurrent") or -1,
      rate.count or -1, rate.period or -1, policy.burst(document) or -1 }),
  }
end

function settings.change(scope, name, edit)
  local document = policy[scope](name)
  local before = summary(document)
  edit(document)
  policy.save(scope, name)
  if scope == "queue" and next(document) then require("dispatch/wake").profiles(name) end
  local after = summary(document)
  if not policy.setting(document, "rate_limit") then
    redis.call("HDEL", context.prefix .. KEY.buckets, scope .. ":" .. name)
  end
  if before.gate == after.gate and before.per_key == after.per_key and before.batch == after.batch then return end
  for _, queue in ipairs(scope == "queue" and { name } or redis.call("SMEMBERS", context.prefix .. KEY.queues)) do
    require("dispatch/wake").queue(queue)
    if before.per_key and before.per_key ~= after.per_key then
      require("runtime/continuations").add({ kind = "unpark", queue = queue })
    end
    if before.batch ~= after.batch then require("runtime/continuations").add({ kind = "regroup", queue = queue }) end
  end
end

return settings
