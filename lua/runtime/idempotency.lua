-- Makes a request safe to send twice. Its ticket is a 12-digit number that rises on each connection,
-- then the connection's name. Redis keeps the last number and its reply for a minute.
local context = require("runtime/context")

local number = string.sub(ARGV[2], 1, 12)
local key = context.prefix .. "receipt:" .. string.sub(ARGV[2], 13)
local KEEP_MS = "60000"

local receipt = {}

-- A higher number means that the sender has moved on and nobody reads this reply.
local function repeated(last)
  if not last or tonumber(string.sub(last, 1, 12)) < tonumber(number) then return nil end
  return #last > 12 and cmsgpack.unpack(string.sub(last, 13)) or "{}"
end

-- For a script whose reply is always empty: takes the ticket in one call, and returns the earlier
-- reply if it was already taken.
function receipt.take()
  local last = redis.call("SET", key, number, "PX", KEEP_MS, "GET")
  local reply = repeated(last)
  if reply then redis.call("SET", key, last, "PX", KEEP_MS) end
  return reply
end

-- Runs `change` and commits, unless this request has run before. `change` returns the reply's
-- fields, then optionally a list of bodies.
function receipt.once(change)
  local reply = repeated(redis.call("GET", key))
  if reply then return reply end
  local fields, bodies = change()
  require("runtime/commit").all()
  reply = cjson.encode(fields or {})
  if bodies then reply = { reply, bodies } end
  redis.call("SET", key, number .. cmsgpack.pack(reply), "PX", KEEP_MS)
  return reply
end

return receipt
