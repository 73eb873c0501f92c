-- flags: no-writes
-- Reads workflow definitions.
--
-- In:  digest; or name and optionally version; or cursor.
-- Out: the definition as a body; or now and digest; or workflows ({name, newest, versions}) and cursor.
local KEY = require("runtime/key_names")
local context = require("runtime/context")

local request, prefix = context.request, context.prefix

if request.digest then
  local definition = redis.call("HGET", prefix .. KEY.workflows .. ":definitions", request.digest)
  return { "{}", { definition or context.refuse("NOT_FOUND", "a workflow's definition is gone from Redis") } }
elseif request.name then
  local version, digest = require("features/workflows/runs").definition(request.name, request.version)
  if not version then
    local which = request.name .. (request.version and " version " .. request.version or "")
    context.refuse("NOT_FOUND", "workflow not found: " .. which .. "; add it with 'flexiq-redis workflows create'")
  end
  return cjson.encode({ now = context.now, digest = digest })
end

local found, workflows = redis.call("HSCAN", prefix .. KEY.workflows, request.cursor, "COUNT", 200), {}
for i = 1, #found[2], 2 do
  local versions = redis.call("HKEYS", prefix .. KEY.workflows .. ":versions:" .. found[2][i])
  workflows[#workflows + 1] = { name = found[2][i], newest = found[2][i + 1], versions = versions }
end
return cjson.encode({ workflows = workflows, cursor = found[1] })
