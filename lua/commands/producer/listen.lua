-- flags: allow-oom
-- Has an inbox rung, once, by the next script that makes any event. A tail that stops reading is so sent
-- one message, where a subscriber to the events would have Redis buffer them all.
--
-- In:  inbox, after (the position that the tail has read to).
-- Out: 1, or 0 if there is more to read already.
local context = require("runtime/context")

local MAX_LISTENERS = 2000
local inbox, listeners = context.request.inbox .. " ", context.listeners or ""

if context.meta.position ~= context.request.after then return 0 end
if not string.find(listeners, inbox, 1, true) then
  redis.call("HSET", KEYS[1], "listeners", string.sub(listeners .. inbox, -MAX_LISTENERS * #inbox))
end
return 1
