-- An idle worker process offers one of its slots, and an enqueue that finds the offer starts its job
-- there and then and publishes it to that process. The job skips its lane and a second script.
--
-- The offer is a field of the lease, so taking it and withdrawing it are the same HDEL, and only one of
-- them can succeed. Each queue lists the leases that have offered, by when their offers lapse.
local context = require("runtime/context")

local prefix = context.prefix
-- A process renews its offer with every exchange. One that has fallen silent should be sent nothing.
local LAPSE_MS = 2000
local MAX_TRIES = 3

local offers = {}

-- Returns 1 if the offer was still standing, else 0.
function offers.withdraw(lease)
  return redis.call("HDEL", prefix .. "lease:" .. lease, "offer")
end

function offers.make(lease, profile, queues)
  local lapses = context.int(context.now + LAPSE_MS)
  redis.call("HSET", prefix .. "lease:" .. lease, "offer", "1")
  for _, queue in ipairs(queues) do
    redis.call("ZADD", prefix .. "offers:" .. queue[1], lapses, profile .. " " .. lease)
  end
end

function offers.forget(lease, profile, queue)
  redis.call("ZREM", prefix .. "offers:" .. queue, profile .. " " .. lease)
end

-- Each epoch has its own. After a failover a cluster may deliver the former primary's messages late, and
-- by then the process has reconnected and must not take them for new jobs.
local function channel(lease)
  return prefix .. ARGV[1] .. ":jobs:" .. lease .. ":" .. redis.call("HGET", prefix .. "lease:" .. lease, "epoch")
end

-- Sends `message` to the process that has been idle longest and knows the task. Returns its lease, which
-- now holds the job, or nil if there is none.
function offers.take(queue, task, message)
  for _ = 1, MAX_TRIES do
    local first = redis.call("ZPOPMIN", prefix .. "offers:" .. queue)
    if not first[1] then return nil end
    local profile, lease = string.match(first[1], "^(%S+) (.*)$")
    if tonumber(first[2]) > context.now and redis.call("SISMEMBER", prefix .. "profile:" .. profile, task) == 1
      and offers.withdraw(lease) == 1 then
      -- With no subscriber the process has died, or is reconnecting and will then count its offers afresh.
      local heard = redis.pcall("SPUBLISH", channel(lease), message)
      if type(heard) == "number" and heard > 0 then return lease end
      redis.call("HSET", prefix .. "lease:" .. lease, "offer", "1")
    end
  end
end

return offers
