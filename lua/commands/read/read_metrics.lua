-- flags: no-writes
-- Reads outcomes and timings (see jobs/metrics).
--
-- In:  minutes (how many to read, or absent for the totals) and newest (the first of them; this one if absent).
-- Out: now, hashes (the fields of each minute, newest first, or of the totals).
local KEY = require("runtime/key_names")
local calls = require("runtime/calls")
local context = require("runtime/context")

local request, hashes = context.request, {}

local function read(name)
  local fields, values = redis.call("HGETALL", context.prefix .. name), {}
  for i = 1, #fields, 2 do values[fields[i]] = fields[i + 1] end
  hashes[#hashes + 1] = values
end

if request.minutes then
  local newest = request.newest or math.floor(context.now / 60000)
  for back = 0, request.minutes - 1 do read(KEY.minute .. calls.int(newest - back)) end
else
  read(KEY.totals)
end
return cjson.encode({ now = context.now, hashes = hashes })
