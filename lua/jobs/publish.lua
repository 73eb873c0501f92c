-- Publishes one message of events, and keeps it in the stream from which a tail fills its gaps.
--
-- A message is lines: "queue TAB time", then runs of a heading "TAB task TAB type TAB state TAB
-- attempt TAB detail" and the ids it applies to. Its position is the count of bytes published up to
-- its end, so a reader can tell exactly whether it missed any, and the stream can be capped by size.
local context = require("runtime/context")

local TRIM_EVERY = 131072
local KEEP_BYTES = 8388608

return function(queue, text)
  local meta, prefix = context.meta, context.prefix
  local before = meta.position
  meta.position = before + #text
  local position = context.int(meta.position)
  redis.call("XADD", prefix .. "events", position, "m", text)
  if before % TRIM_EVERY + #text >= TRIM_EVERY then
    local keep = meta.budget > 0 and math.max(math.min(KEEP_BYTES, meta.budget / 8), TRIM_EVERY) or KEEP_BYTES
    redis.call("XTRIM", prefix .. "events", "MINID", context.int(math.max(0, meta.position - keep)))
  end
  -- pcall: an ACL user without channels must not fail half-way through a transition.
  local message, channel = position .. "\n" .. text, prefix .. ARGV[1] .. ":events"
  redis.pcall("SPUBLISH", channel, message)
  redis.pcall("SPUBLISH", channel .. ":" .. queue, message)
end
