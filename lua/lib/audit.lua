-- The audit trail: one stream entry for a request that says who made it, written with the change
-- itself. The oldest entries go when the trail outgrows its share of memory.
local context = require("context")

local KEEP_BYTES = 33554432
local key = context.prefix .. "audit"

local audit = {}

-- `entry` is the caller's JSON. The script lists the ids of the jobs it changed in `context.audited`.
function audit.record(entry)
  local jobs, budget = table.concat(context.audited or {}, "\n"), context.meta.budget
  redis.call("XADD", key, "*", "entry", entry, "jobs", jobs)
  local size = redis.call("HINCRBY", KEYS[1], "audit_bytes", #entry + #jobs)
  local excess = size - math.max(budget > 0 and math.min(KEEP_BYTES, budget / 8) or KEEP_BYTES, 131072)
  if excess <= 0 then return end
  local oldest = redis.call("XRANGE", key, "-", "+", "COUNT", math.min(math.ceil(excess / 50) + 1, 500))
  local freed, first = 0, 1
  while freed < excess and first < #oldest do
    freed, first = freed + #oldest[first][2][2] + #oldest[first][2][4], first + 1
  end
  redis.call("XTRIM", key, "MINID", oldest[first][1])
  redis.call("HSET", KEYS[1], "audit_bytes", context.int(size - freed))
end

return audit
