-- What one queue can offer one claimer: a source for each of its heads whose task the claimer knows.
local context = require("context")
local limits = require("limits")
local policy = require("policy")

local BAND = require("layout").BAND
local prefix = context.prefix
local PAGE = 128

local stock = {}

-- An operator's priority for a task replaces the band of each of its jobs.
function stock.rerank(source, rank)
  source.rank = rank and source.priority and rank % BAND - source.priority * BAND or rank
end

-- A profile that starts with "*" knows every task but the built-in ones, which need a Python worker.
local function knows(profile, tasks)
  if string.sub(profile, 1, 1) ~= "*" then
    return redis.call("SMISMEMBER", prefix .. "profile:" .. profile, unpack(tasks))
  end
  local known = {}
  for i, task in ipairs(tasks) do known[i] = string.sub(task, 1, 7) == "flexiq." and 0 or 1 end
  return known
end

local function add_sources(shelf, heads, profile)
  if #heads == 0 then return end
  local tasks = {}
  for i = 1, #heads, 2 do tasks[#tasks + 1] = string.sub(heads[i], 2) end
  policy.preload(tasks)
  for i, known in ipairs(knows(profile, tasks)) do
    if known == 1 then
      local override = policy.task(tasks[i]).override
      local source = {
        kind = string.sub(heads[2 * i - 1], 1, 1), task = tasks[i], gate = limits.task(tasks[i]),
        priority = override and override.priority, rank = false, lane = false, at = 1,
      }
      stock.rerank(source, tonumber(heads[2 * i]))
      shelf.sources[#shelf.sources + 1] = source
    end
  end
end

-- With very many tasks waiting, looks up the ones that the claimer knows rather than walking them all.
local function known_heads(key, profile)
  local heads = {}
  for _, task in ipairs(redis.call("SMEMBERS", prefix .. "profile:" .. profile)) do
    local names = { "p" .. task, "k" .. task, "g" .. task }
    for i, rank in ipairs(redis.call("ZMSCORE", key, unpack(names))) do
      if rank then heads[#heads + 1], heads[#heads + 2] = names[i], rank end
    end
  end
  return heads
end

function stock.open(queue, weight, profile)
  local shelf = { queue = queue, weight = weight, sources = {} }
  local key, offset = prefix .. "heads:" .. queue, 0
  repeat
    local heads = redis.call("ZRANGE", key, context.int(offset), context.int(offset + PAGE - 1), "WITHSCORES")
    shelf.partial = #heads == 2 * PAGE
    if shelf.partial and string.sub(profile, 1, 1) ~= "*" then
      heads, shelf.partial = known_heads(key, profile), false
    end
    add_sources(shelf, heads, profile)
    shelf.gate = #shelf.sources > 0 and limits.queue(queue) or nil
    offset = offset + PAGE
  until not shelf.partial or shelf.gate and shelf.gate.room <= 0 or stock.best(shelf)
  return shelf
end

-- Within a priority, all the jobs without a key share one turn among the keys.
local function plain_goes_first(shelf, plain, keyed)
  local place = plain.rank % BAND
  shelf.turn = shelf.turn or tonumber(redis.call("HGET", KEYS[1], "turn:" .. shelf.queue)) or 0
  return plain.rank - place + math.max(place, shelf.turn) < keyed.rank
end

-- The source that the next job should come from, and whether keyed jobs are waiting behind it.
function stock.best(shelf)
  if not shelf.gate or shelf.gate.room <= 0 then return nil end
  local plain, keyed
  local sources = shelf.sources
  for i = 1, #sources do
    local source = sources[i]
    local rank = source.rank
    if rank and source.gate.room > 0 then
      if source.kind ~= "k" then
        if not plain or rank < plain.rank then plain = source end
      elseif not keyed or rank < keyed.rank then
        keyed = source
      end
    end
  end
  if plain and keyed and plain_goes_first(shelf, plain, keyed) then return plain, true end
  return keyed or plain, false
end

function stock.pass_turn(shelf)
  context.meta.seq = context.meta.seq + 1
  shelf.turn = context.meta.seq
  redis.call("HSET", KEYS[1], "turn:" .. shelf.queue, context.int(shelf.turn))
end

-- Takes the next sequence number from a plain lane, reading `share` more ahead when it has to.
function stock.next(shelf, source, share)
  local lane, at = source.lane, source.at
  if not lane or not lane[at + 2] and not source.drained then
    lane = redis.call("ZRANGE", prefix .. "lane:" .. shelf.queue .. "\t" .. source.task,
      lane and lane[at + 1] or "-inf", "+inf", "BYSCORE", "LIMIT", "0", context.int(share + 1), "WITHSCORES")
    source.lane, source.drained, at = lane, #lane < 2 * (share + 1), 1
  end
  source.at = at + 2
  stock.rerank(source, tonumber(lane[at + 3]))
  return lane[at]
end

-- For a queue with nothing to claim: when to look again, and whether a limit holds jobs back for now.
function stock.wait(shelf)
  local at, throttled = context.NEVER, false
  for _, source in ipairs(shelf.sources) do
    if source.rank then
      local gate = source.gate.room <= 0 and not shelf.gate.shut and source.gate or shelf.gate
      at, throttled = math.min(at, limits.wait(gate, shelf.queue)), throttled or not gate.shut
    end
  end
  return at, throttled
end

return stock
