-- flags: no-writes
-- Reads the webhooks' names, or one webhook.
--
-- In:  name (optional).
-- Out: names; or webhook (its view, if it exists).
local KEY = require("runtime/key_names")
local context = require("runtime/context")

local name = context.request.name
if not name then return cjson.encode({ names = redis.call("HKEYS", context.prefix .. KEY.webhooks) }) end
local hook = require("features/webhooks").get(name)
return cjson.encode({ webhook = hook and require("features/webhooks").view(hook) })
