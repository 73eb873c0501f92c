-- Wakes idle claimers. They block on one token for each queue and profile, a profile being a set of
-- tasks that some workers know. So a worker never swallows a wake-up that only another could use.
local context = require("runtime/context")

local prefix = context.prefix
local queues, spared = {}, {}

local wake = {}

-- Something in the queue may have become claimable, or due earlier.
function wake.queue(queue)
  queues[queue] = true
end

-- The caller has just looked, so its own profile needs no token.
function wake.spare(queue, profile)
  spared[queue] = profile
end

function wake.token(queue, profile)
  redis.call("ZADD", prefix .. "wake:" .. queue .. "\t" .. profile, "0", "")
end

-- A queue's profiles, separated by spaces. Asking is what first records the queue's name.
function wake.profiles(queue)
  local profiles = redis.call("HGET", KEYS[1], "wake:" .. queue)
  if not profiles then
    redis.call("HSET", KEYS[1], "wake:" .. queue, "")
    redis.call("SADD", prefix .. "queues", queue)
  end
  return profiles or ""
end

function wake.subscribe(queue, profile, wanted)
  local kept = { wanted and profile or nil }
  for other in string.gmatch(wake.profiles(queue), "%S+") do
    if other ~= profile then kept[#kept + 1] = other end
  end
  redis.call("HSET", KEYS[1], "wake:" .. queue, table.concat(kept, " "))
  if not wanted then redis.call("DEL", prefix .. "wake:" .. queue .. "\t" .. profile) end
end

function wake.everyone()
  for _, queue in ipairs(redis.call("SMEMBERS", prefix .. "queues")) do queues[queue] = true end
end

function context.writers.wake()
  for queue in pairs(queues) do
    for profile in string.gmatch(wake.profiles(queue), "%S+") do
      if spared[queue] ~= profile then wake.token(queue, profile) end
    end
  end
end

return wake
