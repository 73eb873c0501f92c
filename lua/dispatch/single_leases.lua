-- Opens a lease for each claimed job, so that each can be finished, extended or lost alone. The lease of
-- job number i is the order's, a dot and i.
local KEY = require("runtime/key_names")
local context = require("runtime/context")

-- `length` is nil for leases that never expire.
return function(jobs, length)
  for _, job in ipairs(jobs) do
    redis.call("HSET", context.prefix .. KEY.lease .. job.lease, "length", length or 0)
    require("dispatch/leases").extend(job.lease, length)
  end
end
