-- flags: no-writes
-- The jobs at the front of a queue, whatever limits hold them back.
--
-- In: queue, count. Out: jobs (views with payloads).
local KEY = require("runtime/key_names")
local context = require("runtime/context")

local request, prefix = context.request, context.prefix
local BAND = require("dispatch/lanes").BAND
local queue, last = request.queue, request.count - 1
local entries = {}

-- A key's later jobs come after every other key has had a turn.
local function gather(lane, turn)
  local runs, count = redis.call("ZRANGE", lane, 0, last, "WITHSCORES"), 0
  for i = 1, #runs, 2 do
    local rank = tonumber(runs[i + 1])
    for place = tonumber(runs[i]), math.min(rank % BAND, runs[i] + last - count) do
      count = count + 1
      entries[#entries + 1] = {
        seq = string.format("%d", place), band = rank - rank % BAND, round = turn and count or 1, place = turn or place,
      }
    end
  end
end

for _, head in ipairs(redis.call("ZRANGE", prefix .. KEY.heads .. queue, 0, last)) do
  local kind, line = string.sub(head, 1, 1), queue .. "\t" .. string.sub(head, 2)
  if kind == "p" then
    gather(prefix .. KEY.lane .. line)
  else
    local keys = redis.call("ZRANGE", prefix .. (kind == "k" and KEY.turns or KEY.ripe) .. line, 0, last, "WITHSCORES")
    for i = 1, #keys, 2 do
      if #entries > 10 * context.STEP then break end
      local turn = kind == "k" and keys[i + 1] % BAND or nil
      gather(prefix .. (turn and KEY.lane or KEY.group) .. line .. "\t" .. keys[i], turn)
    end
  end
end
for _, seq in ipairs(require("runtime/calls").due(prefix .. KEY.due .. queue, request.count)) do
  local job = tonumber(seq) and require("jobs/records").get(seq)
  if job then entries[#entries + 1] = { seq = seq, band = -job.priority * BAND, round = 1, place = tonumber(seq) } end
end
table.sort(entries, function(a, b)
  if a.band ~= b.band then return a.band < b.band end
  if a.round ~= b.round then return a.round < b.round end
  return a.place < b.place
end)

local jobs = {}
for i = 1, math.min(#entries, request.count) do jobs[i] = require("jobs/records").get(entries[i].seq) end
local views, bodies = require("commands/views").many(jobs, { payload = true, max_bytes = 1048576 })
return { cjson.encode({ jobs = views }), bodies }
