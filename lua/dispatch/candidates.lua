-- What one queue can offer one claimer: a source for each of its heads whose task the claimer knows.
local context = require("runtime/context")
local limits = require("dispatch/limits")
local policy = require("jobs/policy")

local BAND = require("jobs/layout").BAND
local prefix = context.prefix
local PAGE = 128

local stock = {}

-- Puts a source in its place among those of its sort, or with no rank leaves it out. An operator's
-- priority for a task replaces the band of each of its jobs.
local function file(sorted, source, rank)
  if not rank then return end
  if source.priority then rank = rank % BAND - source.priority * BAND end
  source.rank = rank
  local place = #sorted
  while place > 0 and sorted[place].rank > rank do place = place - 1 end
  table.insert(sorted, place + 1, source)
end

-- For the source that `best` gave, once its head has been taken.
function stock.rerank(shelf, source, rank)
  local sorted = source.kind == "k" and shelf.keyed or shelf.plain
  table.remove(sorted, 1)
  file(sorted, source, rank)
end

-- A key's turn is shared by all its lanes, so taking from one can move every keyed source.
function stock.rerank_keyed(shelf)
  local sources = shelf.keyed
  shelf.keyed = {}
  for _, source in ipairs(sources) do
    file(shelf.keyed, source, require("features/concurrency_keys/states").next_rank(shelf.queue, source.task))
  end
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
    if known == 1 and not (context.request.skip and context.request.skip[tasks[i]]) then
      local override = policy.override(tasks[i])
      local source = {
        kind = string.sub(heads[2 * i - 1], 1, 1), queue = shelf.queue, task = tasks[i], gate = limits.task(tasks[i]),
        priority = override and override.priority or false, rank = 0, lane = false, at = 1, drained = false,
        started = false, index = false, x = false,
      }
      file(source.kind == "k" and shelf.keyed or shelf.plain, source, tonumber(heads[2 * i]))
      shelf.gate = shelf.gate or limits.queue(shelf.queue)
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
  local shelf = { queue = queue, weight = weight, plain = {}, keyed = {}, closed = {}, gate = false, partial = false }
  local key, offset = prefix .. "heads:" .. queue, 0
  repeat
    local heads = redis.call("ZRANGE", key, context.int(offset), context.int(offset + PAGE - 1), "WITHSCORES")
    shelf.partial = #heads == 2 * PAGE
    if shelf.partial and string.sub(profile, 1, 1) ~= "*" then
      heads, shelf.partial = known_heads(key, profile), false
    end
    add_sources(shelf, heads, profile)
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

local function first_open(shelf, sorted)
  while sorted[1] and sorted[1].gate.room <= 0 do table.insert(shelf.closed, table.remove(sorted, 1)) end
  return sorted[1]
end

-- The source that the next job should come from, and whether keyed jobs are waiting behind it.
function stock.best(shelf)
  if not shelf.gate or shelf.gate.room <= 0 then return nil end
  local plain, keyed = shelf.plain[1], shelf.keyed[1]
  if plain and plain.gate.room <= 0 then plain = first_open(shelf, shelf.plain) end
  if keyed and keyed.gate.room <= 0 then keyed = first_open(shelf, shelf.keyed) end
  if plain and keyed and plain_goes_first(shelf, plain, keyed) then return plain, true end
  return keyed or plain, false
end

function stock.pass_turn(shelf)
  context.meta.seq = context.meta.seq + 1
  shelf.turn = context.meta.seq
  redis.call("HSET", KEYS[1], "turn:" .. shelf.queue, context.int(shelf.turn))
end

-- Takes the next sequence number from a plain lane, reading ahead its share of the `wanted`.
function stock.next(shelf, source, wanted)
  local lane, at = source.lane, source.at
  if not lane or not lane[at + 2] and not source.drained then
    local share = math.ceil(wanted / #shelf.plain) + 1
    lane = redis.call("ZRANGE", prefix .. "lane:" .. shelf.queue .. "\t" .. source.task,
      lane and lane[at + 1] or "-inf", "+inf", "BYSCORE", "LIMIT", "0", context.int(share + 1), "WITHSCORES")
    source.lane, source.drained, at = lane, #lane < 2 * (share + 1), 1
  end
  source.at = at + 2
  stock.rerank(shelf, source, tonumber(lane[at + 3]))
  return lane[at]
end

-- Takes up to `count` at once, from a plain lane that has no rival and has not been read from.
function stock.run(shelf, source, count)
  local seqs = redis.call("ZRANGE", prefix .. "lane:" .. shelf.queue .. "\t" .. source.task, "0", context.int(count))
  if seqs[count + 1] then seqs[count + 1] = nil else stock.rerank(shelf, source, nil) end
  return seqs
end

-- For a queue with nothing to claim: when to look again, and whether a limit holds jobs back for now.
function stock.wait(shelf)
  local at, throttled = context.NEVER, false
  for _, sources in ipairs(shelf.gate and { shelf.closed, shelf.plain, shelf.keyed } or {}) do
    for _, source in ipairs(sources) do
      local gate = source.gate.room <= 0 and not shelf.gate.shut and source.gate or shelf.gate
      at, throttled = math.min(at, limits.wait(gate, shelf.queue)), throttled or not gate.shut
    end
  end
  return at, throttled
end

return stock
