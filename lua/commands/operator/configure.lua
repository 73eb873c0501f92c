-- flags: allow-oom
-- Changes one setting, which applies at once.
--
-- In:  scope ("task", "queue", "batch" or "namespace"), name, field, value (absent to clear it), and
--      merge (keep the parts of the old value that the new one leaves out).
-- Out: before, after; more (stored jobs are still being brought in line).
local KEY = require("runtime/key_names")
local context = require("commands/context")

local request, prefix = context.request, context.prefix
local reply = {}

local function revise(before)
  local after = request.value
  if request.merge then
    for part, value in pairs(before or {}) do
      if after[part] == nil then after[part] = value end
    end
  end
  if type(after) == "table" and not next(after) and request.field ~= "action" then after = nil end
  reply.before, reply.after = before, after
  return after
end

local function revise_field(key, field)
  local stored = redis.call("HGET", key, field)
  local after = revise(stored and cjson.decode(stored) or nil)
  if after then redis.call("HSET", key, field, cjson.encode(after)) else redis.call("HDEL", key, field) end
end

return require("runtime/idempotency")(function()
  if request.scope == "namespace" then
    revise_field(KEYS[1], request.field)
    require("runtime/continuations").add({ kind = "tell" })
    context.remind(context.now)
  elseif request.scope == "batch" then
    revise_field(prefix .. KEY.batches, request.name .. "\t" .. request.field)
    require("runtime/continuations").add({ kind = "regroup", queue = request.name })
  else
    require("features/settings").change(request.scope, request.name, function(document)
      document[request.field] = revise(document[request.field])
    end)
  end
  if request.field == "retention" and request.scope ~= "batch" then
    require("runtime/continuations").add({ kind = "refile" })
    context.remind(context.now)
  end
  require("runtime/commit").indexes()
  reply.more = context.meta.chores <= context.now
  return reply
end)
