-- flags: no-writes
-- Reads the jobs whose results a job takes, in order.
--
-- In: seq, offset. Out: jobs (views with results), total.
local KEY = require("runtime/key_names")
local context = require("runtime/context")

local request = context.request
local key = context.prefix .. KEY.inputs .. request.seq

local seqs, parents = redis.call("LRANGE", key, request.offset, request.offset + context.STEP - 1), {}
local loaded = require("jobs/records").load(seqs)
for i = 1, #seqs do
  parents[i] = loaded[i] or context.refuse("JOB_NOT_FOUND", "a job whose outcome this one takes has been deleted")
end
local views, bodies = require("commands/views").many(parents, { result = true, max_bytes = 1048576 })
return { cjson.encode({ jobs = views, total = redis.call("LLEN", key) }), bodies }
