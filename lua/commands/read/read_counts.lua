-- flags: no-writes
-- Reads a stretch of the counts.
--
-- In:  cursor.
-- Out: cursor ("0" at the end); counts ({queue, task, state, count}, and for waiting jobs whether a
--      worker knows them, and for ready ones the age of the oldest and whether a limit holds them
--      back); with the first stretch, queues (whether each is paused, by name).
local batch = require("runtime/write_buffer")
local context = require("runtime/context")
local policy = require("jobs/policy")

local prefix = context.prefix
local BAND = require("jobs/layout").BAND
local MAX_BANDS = 20

-- The first job of each priority in the lane is a candidate.
local function oldest_in(lane, oldest)
  local from = "-inf"
  for _ = 1, MAX_BANDS do
    local first = redis.call("ZRANGE", prefix .. lane, from, "+inf", "BYSCORE", "LIMIT", 0, 1, "WITHSCORES")
    if not first[1] then break end
    local job, rank = require("jobs/records").get(first[1]), tonumber(first[2])
    oldest, from = math.min(oldest, math.max(job.due, job.created)), context.int(rank - rank % BAND + BAND)
  end
  return oldest
end

local function age(line)
  local oldest, key = oldest_in("lane:" .. line, context.now), batch.first("oldest:" .. line)
  return context.now - (key and oldest_in("lane:" .. line .. "\t" .. key, oldest) or oldest)
end

local found = redis.call("HSCAN", prefix .. "counts", context.request.cursor, "COUNT", 300)
local reply = { cursor = found[1], counts = {} }
for i = 1, #found[2], 2 do
  local queue, task, state = string.match(found[2][i], "^([^\t]+)\t([^\t]+)\t(.+)$")
  if queue then
    local row = { queue = queue, task = task, state = state, count = tonumber(found[2][i + 1]) }
    row.paused = policy.task(task).paused
    if state == "ready" or state == "aggregating" then row.served = require("commands/views").served(queue, task) end
    if state == "ready" then
      local limits = require("dispatch/limits")
      row.age = age(queue .. "\t" .. task)
      row.throttled = limits.queue(queue).room <= 0 or limits.task(task).room <= 0 or limits.namespace() <= 0
    end
    table.insert(reply.counts, row)
  end
end
if context.request.cursor == "0" then
  reply.queues = {}
  for _, queue in ipairs(redis.call("SMEMBERS", prefix .. "queues")) do
    reply.queues[queue] = policy.queue(queue).paused or false
  end
end
return cjson.encode(reply)
