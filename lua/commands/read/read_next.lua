-- flags: no-writes
-- The jobs at the front of a queue, whatever limits hold them back.
--
-- In: queue, count. Out: jobs (views with payloads).
local context = require("runtime/context")

local request, prefix = context.request, context.prefix
local BAND = require("jobs/layout").BAND
local queue, last = request.queue, request.count - 1
local entries = {}

-- A key's later jobs come after every other key has had a turn.
local function gather(lane, turn)
  local members = redis.call("ZRANGE", prefix .. lane, 0, last, "WITHSCORES")
  for i = 1, #members, 2 do
    local rank = tonumber(members[i + 1])
    local place = rank % BAND
    entries[#entries + 1] = { seq = members[i], band = rank - place, round = turn and i or 1, place = turn or place }
  end
end

for _, head in ipairs(redis.call("ZRANGE", prefix .. "heads:" .. queue, 0, last)) do
  local kind, line = string.sub(head, 1, 1), queue .. "\t" .. string.sub(head, 2)
  if kind == "p" then
    gather("lane:" .. line)
  else
    local keys = redis.call("ZRANGE", prefix .. (kind == "k" and "turns:" or "ripe:") .. line, 0, last, "WITHSCORES")
    for i = 1, #keys, 2 do
      if #entries > 10 * context.STEP then break end
      local turn = kind == "k" and keys[i + 1] % BAND or nil
      gather((turn and "lane:" or "group:") .. line .. "\t" .. keys[i], turn)
    end
  end
end
for _, seq in ipairs(require("runtime/write_buffer").due("due:" .. queue, request.count)) do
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
