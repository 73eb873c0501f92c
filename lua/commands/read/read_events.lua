-- flags: no-writes
-- Reads the event stream (see jobs/events).
--
-- Lost writes take the stream back, and later ones can reach the same positions. So a reader also names
-- the message that it stands at by its digest.
--
-- In:  count (of messages to give; absent for a ping); after (a position) and its digest, if known.
-- Out: position and digest (the latest); astray (the stream did not pass the reader's place); then the
--      positions and texts of the next messages, alternating.
local KEY = require("runtime/key_names")
local calls = require("runtime/calls")
local context = require("runtime/context")

local request, key = context.request, context.prefix .. KEY.events
local after, latest = request.after, calls.int(context.meta.position)
local reply, messages = { position = latest }, {}

local function digest_at(position)
  local entry = redis.call("XRANGE", key, position, position)[1]
  return entry and redis.sha1hex(entry[2][2])
end

local function is_astray()
  local digest = digest_at(after)
  if digest then return request.digest and request.digest ~= digest end
  -- What has been trimmed cannot be compared.
  return tonumber(after) > context.meta.position or redis.call("XRANGE", key, "-", after, "COUNT", 1)[1] ~= nil
end

if after then reply.astray = is_astray() end
if request.count then reply.digest = digest_at(latest) end
if after and request.count > 0 then
  for _, entry in ipairs(redis.call("XRANGE", key, "(" .. after .. "-0", "+", "COUNT", request.count)) do
    messages[#messages + 1] = string.match(entry[1], "^%d+")
    messages[#messages + 1] = entry[2][2]
  end
end
return { cjson.encode(reply), messages }
