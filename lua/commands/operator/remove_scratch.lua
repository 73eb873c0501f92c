-- flags: allow-oom
-- Removes one stretch of a scratch namespace's keys, and refuses any other namespace. Receipts are in
-- no index, so this walks the keyspace, a little at a time.
--
-- In:  cursor.
-- Out: cursor ("0" at the end), removed.
local context = require("runtime/context")

if not string.find(context.prefix, "^flexiq:{scratch%-" .. string.rep("%x", 32) .. "}:$") then
  context.refuse("INVALID_REQUEST", "only a scratch namespace can be removed")
end
local cursor, keys = unpack(redis.call("SCAN", context.request.cursor, "MATCH", context.prefix .. "*", "COUNT", 500))
if keys[1] then redis.call("UNLINK", unpack(keys)) end
return cjson.encode({ cursor = cursor, removed = #keys })
