-- flags: no-writes
-- Reads a page of what each queue has ever done (see jobs/metrics).
--
-- In:  cursor.
-- Out: cursor; then fields and values, alternating. A field may come again on a later page.
local KEY = require("runtime/key_names")
local context = require("runtime/context")

local page = redis.call("HSCAN", context.prefix .. KEY.totals, context.request.cursor, "COUNT", 1000)
return { cjson.encode({ cursor = page[1] }), page[2] }
