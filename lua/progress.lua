-- flags: allow-oom
-- Records how far a running job has come.
--
-- In: seq, lease, claim, percent. Events: progress.
local context = require("context")
local records = require("records")

local request = context.request
local job = records.get(request.seq)

if not require("outcome").holds(job, request.lease, request.claim) then
  context.refuse("LEASE_LOST", "this claim no longer holds the job")
end
records.extras(job).progress = request.percent
require("events").add(job, "progress", tostring(request.percent))
require("commit").all()
return "{}"
