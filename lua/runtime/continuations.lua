-- Work that may be too long for one script. The kind of an item names a function, which does a
-- bounded step and returns whether it is done and how many jobs it touched. What a script cannot finish
-- is recorded as a continuation, in that same script, and housekeeping carries it on.
local context = require("runtime/context")

local key = context.prefix .. "work"
local STEPS = {
  dependents = function(...) return require("features/dependencies").resolve(...) end,
  unpin = function(...) return require("features/dependencies").unpin(...) end,
  unpark = function(...) return require("features/concurrency_keys/states").unpark(...) end,
  regroup = function(...) return require("features/batches").review(...) end,
  refile = function(...) return require("jobs/retention").review(...) end,
  adopt = function(...) return require("features/registration").adopt(...) end,
  rewind_leases = function(...) return require("dispatch/leases").rewind(...) end,
  rewind_schedules = function(...) return require("features/schedules/documents").rewind(...) end,
}
local agenda, head, room = {}, 1, context.STEP

local work = {}

function work.add(item)
  agenda[#agenda + 1] = item
end

-- Takes up what earlier scripts left.
function work.resume()
  for _, stored in ipairs(redis.call("LPOP", key, 100) or {}) do work.add(cjson.decode(stored)) end
  if redis.call("EXISTS", key) == 1 then context.remind(context.now) end
end

function context.writers.work()
  while agenda[head] do
    local item, done, cost = agenda[head], false, 0
    head = head + 1
    if room > 0 then done, cost = STEPS[item.kind](item, room) end
    room = room - math.max(cost, 1)
    if not done then
      redis.call("RPUSH", key, cjson.encode(item))
      context.remind(context.now)
    end
  end
end

return work
