-- Enqueues a schedule's job and moves the schedule on, unless it has changed since it was read. Of all
-- the workers that read one tick, only the first finds the revision that it read.
--
-- In:  name, revision, and one of next (the tick after this one), trigger (a run that leaves the ticks
--      alone) or problem (why this worker cannot fire it). The bodies are the job's id, payload and label.
-- Out: stale, skipped (why), or problem (the tick is still due).
-- Events: enqueued.
local context = require("context")
local schedules = require("schedules")

local request, now = context.request, context.now
-- A tick this late was missed, not just slow.
local MISSED_MS = 60000
local RETRY_MS = 1000

local function reason_to_skip(schedule)
  if not schedule.catch_up and now - schedule.next > MISSED_MS then return "it was missed" end
  local job = schedule.skip_overlap and schedule.job and require("records").find(schedule.job)
  if job and job.finished == 0 then return "job " .. job.id .. " has not ended" end
end

return require("receipt").once(function()
  local schedule = schedules.get(request.name)
  if not schedule or schedule.revision ~= request.revision or not request.trigger and schedule.next > now then
    request.audit = nil
    return { stale = true }
  end
  if request.trigger then
    local refusal = schedules.enqueue(schedule)
    if refusal then context.refuse(refusal.reason, refusal.message) end
    schedules.save(schedule)
    return {}
  end
  local skipped = not request.problem and reason_to_skip(schedule) or nil
  local refusal = not (request.problem or skipped) and schedules.enqueue(schedule)
  local known = schedule.problem
  schedule.problem = request.problem or refusal and refusal.reason .. ": " .. refusal.message or nil
  if schedule.problem then
    schedules.save(schedule, now + math.min(refusal and refusal.wait or RETRY_MS, RETRY_MS))
    return { problem = schedule.problem ~= known and schedule.problem or nil }
  end
  if skipped then schedule.skipped = (schedule.skipped or 0) + 1 end
  schedule.next = request.next
  schedules.save(schedule)
  return { skipped = skipped }
end)
