-- flags: allow-oom
-- An operator's change to one schedule.
--
-- In:  name, action: "put" (with definition, and its payload as the body), "pause", "resume" (with next,
--      and the revision that it was worked out from) or "delete".
-- Out: schedule (as it now is, or was when deleted), or stale (read it again).
local context = require("commands/context")
local schedules = require("features/schedules/documents")

local request = context.request
local name, action = request.name, request.action

return require("runtime/idempotency")(function()
  if action == "put" then return { schedule = schedules.view(schedules.put(request.definition, ARGV[4])) } end
  local schedule = schedules.get(name) or context.refuse("NOT_FOUND", "schedule not found: " .. name)
  if action == "pause" then
    redis.call("SADD", schedules.PAUSED, name)
    schedules.save(schedule)
  elseif action == "resume" and schedule.revision ~= request.revision then
    request.audit = nil
    return { stale = true }
  elseif action == "resume" then
    schedules.resume(schedule, request.next)
  else
    local seen = schedules.view(schedule)
    local app = schedule.app and require("features/schedules/releases").app(schedule.app)
    schedules.remove(schedule)
    redis.call("SREM", schedules.PAUSED, name)
    if app then
      app.deleted[name] = true
      require("features/schedules/releases").save(app)
    end
    return { schedule = seen }
  end
  return { schedule = schedules.view(schedule) }
end)
