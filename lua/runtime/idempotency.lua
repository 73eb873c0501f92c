-- Makes a request safe to send twice. Its ticket is a 12-digit number that rises on each connection,
-- then the connection's name. Redis keeps the last number and its reply for a minute.
-- A request with an idempotency key has a ticket of another form; see keyed_replies.
local KEY = require("runtime/key_names")
local context = require("runtime/context")

-- Runs `change` and commits, unless this request has run before. `change` returns the reply's
-- fields, then optionally a list of bodies, and whether it did nothing and is worth trying again.
return function(change)
  local number, key = string.sub(ARGV[2], 1, 12), context.prefix .. KEY.receipt .. string.sub(ARGV[2], 13)
  if number == "keyed_______" then return require("runtime/keyed_replies")(change) end
  local last = redis.call("GET", key)
  -- A higher number means that the sender has moved on and nobody reads this reply.
  if last and tonumber(string.sub(last, 1, 12)) >= tonumber(number) then
    return #last > 12 and cmsgpack.unpack(string.sub(last, 13)) or "{}"
  end
  local fields, bodies = change()
  require("runtime/commit").all()
  local reply = fields and cjson.encode(fields) or "{}"
  if bodies then reply = { reply, bodies } end
  redis.call("SET", key, reply == "{}" and number or number .. cmsgpack.pack(reply), "PX", "60000")
  return reply
end
