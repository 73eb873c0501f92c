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
  -- Entries differ in size a thousandfold, so they are read a few at a time.
  local freed = 0
  for _ = 1, 200 do
    local oldest = redis.call("XRANGE", key, "-", "+", "COUNT", 4)
    if freed >= excess or #oldest < 2 then break end
    for i = 1, #oldest - 1 do freed = freed + #oldest[i][2][2] + #oldest[i][2][4] end
    redis.call("XTRIM", key, "MINID", oldest[#oldest][1])
  end
  redis.call("HSET", KEYS[1], "audit_bytes", context.int(size - freed))
end

return audit
