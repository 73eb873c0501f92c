-- flags: no-writes
-- Reads a stretch of the counts.
--
-- In:  cursor.
-- Out: cursor ("0" at the end); counts ({queue, task, state, count}, and for waiting jobs whether a
--      worker knows them, and for ready ones the age of the oldest and whether a limit holds them
--      back; overdue if some of the queue's timers have passed); with the first stretch,
--      queues (whether each is paused, by name).
local KEY = require("runtime/key_names")
local calls = require("runtime/calls")
local context = require("runtime/context")
local policy = require("jobs/policy")

local prefix = context.prefix
local lanes = require("dispatch/lanes")
local BAND = lanes.BAND
local MAX_BANDS = 20

-- The first job of each priority in the lane is a candidate.
local function oldest_in(lane, oldest)
  local from
  for _ = 1, MAX_BANDS do
    local rank = lanes.front(prefix .. KEY.lane .. lane, from)
    if not rank then break end
    local job = require("jobs/records").get(calls.int(rank % BAND))
    oldest, from = math.min(oldest, math.max(job.due, job.created)), rank - rank % BAND + BAND
  end
  return oldest
end

local function age(line)
  local oldest, key = oldest_in(line, context.now), calls.first(prefix .. KEY.oldest .. line)
  return context.now - (key and oldest_in(line .. "\t" .. key, oldest) or oldest)
end

local found = redis.call("HSCAN", prefix .. KEY.counts, context.request.cursor, "COUNT", 300)
local reply = { cursor = found[1], counts = {} }
for i = 1, #found[2], 2 do
  local queue, task, state = string.match(found[2][i], "^([^\t]+)\t([^\t]+)\t(.+)$")
  if queue then
    local row = { queue = queue, task = task, state = state, count = tonumber(found[2][i + 1]) }
    row.paused = policy.task(task).paused
    if state == "scheduled" or state == "retry" then
      row.overdue = calls.due(prefix .. KEY.due .. queue, 1)[1] and true
    end
    if state == "ready" or state == "aggregating" or row.overdue then
      row.served = require("commands/views").served(queue, task)
    end
    if state == "ready" or row.overdue then row.throttled = require("dispatch/limits").closed(queue, task) end
    if state == "ready" then row.age = age(queue .. "\t" .. task) end
    table.insert(reply.counts, row)
  end
end
if context.request.cursor == "0" then
  reply.queues = {}
  for _, queue in ipairs(redis.call("SMEMBERS", prefix .. KEY.queues)) do
    reply.queues[queue] = policy.queue(queue).paused or false
  end
end
return cjson.encode(reply)
