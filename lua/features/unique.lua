-- Unique keys, per queue. A key is held until its job ends; with `x.unique_until` until that time, unless
-- the job ends without completing. Once a job with `x.debounce` has started, a newer job may take its key.
local batch = require("runtime/write_buffer")
local context = require("runtime/context")

local prefix = context.prefix

local unique = {}

local function locate(name)
  return prefix .. "unique:" .. string.sub(redis.sha1hex(name), 1, 3), name
end

local function free(name)
  redis.call("HDEL", locate(name))
  redis.call("ZREM", prefix .. "windows", name)
end

-- The id of the job that holds the key, if one does.
function unique.holder(queue, key)
  local name = queue .. "\t" .. key
  local id = redis.call("HGET", locate(name))
  local ends = id and tonumber(redis.call("ZSCORE", prefix .. "windows", name))
  return not (ends and ends <= context.now) and id or nil
end

function unique.take(job)
  local x = job.x
  if x.unique_until and x.unique_until <= context.now then return end
  local hash, name = locate(job.queue .. "\t" .. x.unique)
  redis.call("HSET", hash, name, job.id)
  if x.unique_until then
    redis.call("ZADD", prefix .. "windows", context.int(x.unique_until), name)
  else
    redis.call("ZREM", prefix .. "windows", name)
  end
end

function unique.yields(job)
  return job.x.debounce and job.claim > 0
end

-- The older job must not start again, or its arguments could land after the newer ones.
function unique.supersede(job, successor)
  local reason = "superseded by job " .. successor.id
  if job.state == "running" then
    require("jobs/records").extras(job).superseded = reason
  else
    require("jobs/transitions").abandon(job, "cancelled", reason)
  end
end

function unique.move(job, to)
  local x = job.x
  local done = to == "complete" or job.state == "complete"
  if x.unique_until and done then return end
  if not to or require("jobs/transitions").ENDED[to] then
    local name = job.queue .. "\t" .. x.unique
    if redis.call("HGET", locate(name)) == job.id then free(name) end
  end
end

-- Forgets windows that have passed. Returns whether there are more.
function unique.sweep()
  local names = batch.due("windows", context.STEP)
  for _, name in ipairs(names) do free(name) end
  return #names == context.STEP
end

return unique
