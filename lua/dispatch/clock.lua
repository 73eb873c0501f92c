-- Notices that Redis's clock has gone back, and then pulls in the times that were set while it was ahead.
local KEY = require("runtime/key_names")
local calls = require("runtime/calls")
local context = require("runtime/context")

local prefix, now, int = context.prefix, context.now, calls.int
local SLACK_MS = 1000

local clock = {}

function clock.check()
  local before = tonumber(redis.call("HGET", KEYS[1], "clock")) or 0
  redis.call("HSET", KEYS[1], "clock", int(now))
  if now >= before - SLACK_MS then return end
  for _, kind in ipairs({ "rewind_leases", "rewind" }) do require("runtime/continuations").add({ kind = kind }) end
  for _, worker in ipairs(redis.call("ZRANGE", prefix .. KEY.workers, int(now), "+inf", "BYSCORE")) do
    local ahead = redis.call("HGET", prefix .. KEY.worker .. worker, "seen") - now
    if ahead > 0 then
      local ends = redis.call("ZSCORE", prefix .. KEY.workers, worker)
      redis.call("ZADD", prefix .. KEY.workers, int(ends - ahead), worker)
      redis.call("HSET", prefix .. KEY.worker .. worker, "seen", int(now))
    end
  end
end

return clock
