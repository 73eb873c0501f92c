-- flags: no-writes
-- Reads one token, or a stretch of them all.
--
-- In: id, or cursor. Out: tokens, cursor ("0" after the last stretch), now.
local KEY = require("runtime/key_names")
local context = require("runtime/context")

local request, key, tokens, cursor = context.request, context.prefix .. KEY.tokens, {}, "0"

if request.id then
  local stored = redis.call("HGET", key, request.id)
  tokens[1] = stored and cjson.decode(stored) or nil
else
  local found = redis.call("HSCAN", key, request.cursor, "COUNT", 200)
  cursor = found[1]
  for i = 2, #found[2], 2 do tokens[i / 2] = cjson.decode(found[2][i]) end
end
return cjson.encode({ tokens = tokens, cursor = cursor, now = context.now })
