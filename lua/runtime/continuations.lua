-- Work that may be too long for one script. The kind of an item names a function, which does a
-- bounded step and returns whether it is done and how many jobs it touched. What a script cannot finish
-- is recorded in that same script, and housekeeping carries it on.
local KEY = require("runtime/key_names")
local commit = require("runtime/commit")
local context = require("runtime/context")

local key = context.prefix .. KEY.continuations
local agenda, head, room = {}, 1, context.STEP

local continuations = {}

local function work()
  while agenda[head] do
    local item, done, cost = agenda[head], false, 0
    head = head + 1
    if room > 0 then done, cost = context.features().continuation(item.kind)(item, room) end
    room = room - math.max(cost, 1)
    if not done then
      redis.call("RPUSH", key, cjson.encode(item))
      context.remind(context.now)
    end
  end
end

function continuations.add(item)
  agenda[#agenda + 1] = item
  commit.index(work)
end

function continuations.waiting()
  return redis.call("EXISTS", key) == 1
end

-- Takes up what earlier scripts left.
function continuations.resume()
  local left = redis.call("LPOP", key, 100)
  for _, stored in ipairs(left or {}) do continuations.add(cjson.decode(stored)) end
  if left and continuations.waiting() then context.remind(context.now) end
end

return continuations
