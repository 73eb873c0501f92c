-- flags: no-writes
-- Reads a workflow run, or some of its values.
--
-- In:  id; and values (their fields), or optionally visits and after (how many events are already known).
-- Out: absent, and as many values as fit a script; or now, run (see runs.snapshot), problem, visits, events.
local context = require("runtime/context")

local request, bodies, bytes = context.request, {}, 0
local key = require("features/workflows/steps").key(request.id)

local function attach(body)
  bodies[#bodies + 1], bytes = body, bytes + #body
  return #bodies - 1
end

local run = require("features/workflows/runs").snapshot(request.id, not request.values and attach)
if not run then
  context.refuse("NOT_FOUND", "run not found: " .. request.id .. "; ended runs are kept as long as finished jobs")
end

if request.values then
  local absent = {}
  for _, field in ipairs(request.values) do
    if bytes >= 1048576 then break end
    local value = redis.call("HGET", key, field)
    absent[field] = not value or nil
    attach(value or "")
  end
  return { cjson.encode({ absent = absent }), bodies }
end

local missed = request.after and run.events - request.after or 0
return { cjson.encode({
  now = context.now, run = run, problem = redis.call("HGET", key, "problem") or nil,
  visits = request.visits and redis.call("HVALS", key .. ":visits") or {},
  events = missed > 0 and redis.call("LRANGE", key .. ":events", -missed, -1) or {},
}), bodies }
