-- For a producer that Redis has refused: trims finished jobs, if that would help. It is sent in its form
-- for a full Redis.
--
-- Out: 1 if anything was freed, else 0.
local context = require("commands/context")

local before = context.meta.kept
require("jobs/trimming").sweep()
require("runtime/commit").all()
return context.meta.kept < before and 1 or 0
