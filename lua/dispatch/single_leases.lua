-- Gives each job of a haul a lease of its own, so that each can be finished, extended or lost alone.
-- The lease of the haul's job number i is the haul's, a dot and i.
local batch = require("runtime/write_buffer")
local context = require("runtime/context")
local records = require("jobs/records")

-- `length` is nil for leases that never expire. Returns the jobs.
return function(haul, length)
  local loaded, jobs = records.load(haul.seqs), {}
  for i, seq in ipairs(haul.seqs) do
    local job = loaded[seq]
    jobs[i] = job
    records.save(job)
    batch.add("SREM", "held:" .. job.lease, job.seq)
    job.lease = haul.lease .. "." .. i
    batch.add("SADD", "held:" .. job.lease, job.seq)
    redis.call("HSET", context.prefix .. "lease:" .. job.lease, "length", length or 0)
    require("dispatch/leases").extend(job.lease, length)
  end
  return jobs
end
