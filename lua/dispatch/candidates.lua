-- What one queue can offer one claimer: a view, with a source for each of its heads whose task the
-- claimer knows. A source's kind is a module with:
--
--   take(source, view, wish, seqs)  appends its next jobs to `seqs`, in memory, and reranks itself; returns how
--                                   many jobs, and how many starts they count as. `wish` has starts and jobs
--                                   (the most of each), share (how many may be wanted in all) and rivals.
--   close(source)                   writes its index, if it was taken from
--   takes_turns                     true if its rank is a turn, and not a place in line
local KEY = require("runtime/key_names")
local context = require("runtime/context")
local limits = require("dispatch/limits")
local options = require("jobs/options")

local BAND = require("dispatch/lanes").BAND
local prefix = context.prefix
local PAGE = 128

local candidates = {}

-- Puts a source in its place among those of its sort, or with no rank leaves it out. An operator's
-- priority for a task replaces the band of each of its jobs. Of two with one rank, the lower `tie` wins.
local function file(view, source, rank)
  if not rank then return end
  if source.priority then rank = rank % BAND - source.priority * BAND end
  source.rank = rank
  local sorted = source.kind.takes_turns and view.in_turn or view.in_order
  local place = #sorted
  while place > 0 and (sorted[place].rank > rank or sorted[place].rank == rank and sorted[place].tie > source.tie) do
    place = place - 1
  end
  table.insert(sorted, place + 1, source)
end

-- For the source that `best` gave, once its head has been taken.
local function rerank(view, source, rank)
  table.remove(view.in_order, 1)
  file(view, source, rank)
end

-- A profile that starts with "*" knows every task but the built-in ones, which need a Python worker.
local function knows(profile, tasks)
  if string.sub(profile, 1, 1) ~= "*" then
    return redis.call("SMISMEMBER", prefix .. KEY.profile .. profile, unpack(tasks))
  end
  local known = {}
  for i, task in ipairs(tasks) do known[i] = string.sub(task, 1, 7) == "flexiq." and 0 or 1 end
  return known
end

local function add_sources(view, heads, order)
  if #heads == 0 then return end
  local tasks = {}
  for i = 1, #heads, 2 do tasks[#tasks + 1] = string.sub(heads[i], 2) end
  for i, known in ipairs(knows(order.profile, tasks)) do
    local task, letter = tasks[i], string.sub(heads[2 * i - 1], 1, 1)
    if known == 1 and not (order.skip and order.skip[task]) then
      local override = options.override(task)
      local source = {
        kind = letter == "p" and require("dispatch/in_order") or context.features().source(letter),
        queue = view.queue, task = task, gate = limits.task(task), priority = override and override.priority or false,
        rank = 0, tie = 0, cursor = false,
      }
      file(view, source, tonumber(heads[2 * i]))
      view.gate, view.sources[#view.sources + 1] = view.gate or limits.queue(view.queue), source
    end
  end
end

-- With very many tasks waiting, looks up the ones that the claimer knows rather than walking them all.
local function known_heads(key, profile)
  local heads = {}
  for _, task in ipairs(redis.call("SMEMBERS", prefix .. KEY.profile .. profile)) do
    local names = { "p" .. task }
    for _, letter in ipairs(context.features().letters) do names[#names + 1] = letter .. task end
    for i, rank in ipairs(redis.call("ZMSCORE", key, unpack(names))) do
      if rank then heads[#heads + 1], heads[#heads + 2] = names[i], rank end
    end
  end
  return heads
end

function candidates.open(queue, weight, order)
  local view = {
    queue = queue, weight = weight, sources = {}, in_order = {}, in_turn = {}, closed = {}, gate = false,
    partial = false, turn = false, passed = false, cut = false, file = file, rerank = rerank,
  }
  local key, offset = prefix .. KEY.heads .. queue, 0
  repeat
    local heads = redis.call("ZRANGE", key, string.format("%d", offset), string.format("%d", offset + PAGE - 1),
      "WITHSCORES")
    view.partial = #heads == 2 * PAGE
    if view.partial and string.sub(order.profile, 1, 1) ~= "*" then
      heads, view.partial = known_heads(key, order.profile), false
    end
    add_sources(view, heads, order)
    offset = offset + PAGE
  until not view.partial or view.gate and view.gate.room <= 0 or candidates.best(view)
  return view
end

-- Within a priority, all the sources that keep order share one turn among those that take turns.
local function goes_first(view, ordered, turning)
  local place = ordered.rank % BAND
  view.turn = view.turn or tonumber(redis.call("HGET", KEYS[1], "turn:" .. view.queue)) or 0
  return ordered.rank - place + math.max(place, view.turn) < turning.rank
end

local function first_open(view, sorted)
  while sorted[1] and sorted[1].gate.room <= 0 do table.insert(view.closed, table.remove(sorted, 1)) end
  return sorted[1]
end

-- The source that the next job should come from, and whether it uses up the shared turn.
function candidates.best(view)
  if not view.gate or view.gate.room <= 0 then return nil end
  local ordered, turning = view.in_order[1], view.in_turn[1]
  if ordered and ordered.gate.room <= 0 then ordered = first_open(view, view.in_order) end
  if turning and turning.gate.room <= 0 then turning = first_open(view, view.in_turn) end
  if ordered and turning and goes_first(view, ordered, turning) then return ordered, true end
  return turning or ordered, false
end

function candidates.pass_turn(view)
  context.meta.seq = context.meta.seq + 1
  view.turn, view.passed = context.meta.seq, true
end

function candidates.close(view)
  for _, source in ipairs(view.sources) do
    if source.cursor then source.kind.close(source) end
  end
  if view.passed then redis.call("HSET", KEYS[1], "turn:" .. view.queue, string.format("%d", view.turn)) end
end

-- For a queue with nothing to claim: when to look again, and whether a limit holds jobs back for now.
function candidates.wait(view, eager)
  local at, throttled = context.NEVER, false
  for _, sources in ipairs(view.gate and { view.closed, view.in_order, view.in_turn } or {}) do
    for _, source in ipairs(sources) do
      local gate = source.gate.room <= 0 and not view.gate.shut and source.gate or view.gate
      at = math.min(at, limits.wait(gate, view.queue, eager and view.gate.room > 0))
      throttled = throttled or not gate.shut
    end
  end
  return at, throttled
end

return candidates
