-- flags: no-writes
-- Reads the event stream (see lib/publish).
--
-- In:  after (a position; absent to ask only where the stream stands).
-- Out: position (the latest); then the positions and texts of the next messages, alternating.
local context = require("context")

local after, messages = context.request.after, {}

if after then
  for _, entry in ipairs(redis.call("XRANGE", context.prefix .. "events", "(" .. after .. "-0", "+", "COUNT", 32)) do
    messages[#messages + 1] = string.match(entry[1], "^%d+")
    messages[#messages + 1] = entry[2][2]
  end
end
return { cjson.encode({ position = context.int(context.meta.position) }), messages }
