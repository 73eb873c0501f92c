-- What keeps a namespace healthy. Any claimer does it, at least once a second, so there is no leader.
local batch = require("runtime/write_buffer")
local context = require("runtime/context")

local meta, now = context.meta, context.now
local FORGET_WORKER_MS = 60000

local function expire_jobs()
  local seqs = batch.due("expiry", context.STEP)
  local loaded = require("jobs/records").load(seqs)
  for _, seq in ipairs(seqs) do
    require("jobs/transitions").abandon(loaded[seq], "cancelled", "expired before it could start")
  end
end

-- Returns how many jobs were taken back from expired leases.
return function()
  local commit, leases = require("runtime/commit"), require("dispatch/leases")
  commit.indexes()
  meta.chores, meta.swept = context.NEVER, now
  require("dispatch/clock").check()
  local reaped = leases.expire()
  batch.flush()
  expire_jobs()
  require("runtime/continuations").resume()
  commit.indexes()
  if require("features/unique").sweep() then context.remind(now) end
  if require("jobs/retention").sweep() then context.remind(now) end
  if require("features/workflows/steps").sweep() then context.remind(now) end
  local gone = redis.call("ZRANGE", context.prefix .. "workers", "-inf", context.int(now - FORGET_WORKER_MS),
    "BYSCORE", "LIMIT", 0, 100)
  for _, worker in ipairs(gone) do leases.unregister(worker) end
  for _, name in ipairs({ "leases", "expiry" }) do
    local _, at = batch.first(name)
    if at then context.remind(at) end
  end
  return reaped
end
