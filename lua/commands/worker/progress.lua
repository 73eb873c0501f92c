-- flags: allow-oom
-- Records how far a running job has come.
--
-- In: seq, lease, claim, percent. Events: progress.
local context = require("runtime/context")
local records = require("jobs/records")

local request = context.request
local job = records.get(request.seq)

if not require("jobs/outcomes").holds(job, request.lease, request.claim) then
  context.refuse("LEASE_LOST", "this claim no longer holds the job")
end
records.edit(job).progress = request.percent
require("jobs/events").add({ job }, "progress", tostring(request.percent))
require("runtime/commit").all()
return "{}"
