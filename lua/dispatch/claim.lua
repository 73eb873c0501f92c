-- Claims jobs for a lease from several queues.
--
-- The order has: queues ({name, weight} pairs), profile, lease, turn (where the weighted rotation
-- stands), slots, and optionally short (a set of tasks) with ahead (how many of their jobs need no
-- slot), members (true if each member of a group takes a slot) and whole (a set of tasks whose groups
-- take one slot even so).
local batch = require("runtime/write_buffer")
local context = require("runtime/context")
local limits = require("dispatch/limits")
local stock = require("dispatch/candidates")

local meta, now = context.meta, context.now
local MAX_BYTES = 1048576
local MAX_GROUP_BYTES = 4 * MAX_BYTES
-- A job with features takes several times as long to start and to finish, so fewer are claimed ahead.
local FEATURE_BYTES = 8192
local MAX_PARKED = 200

local claim = {}

-- Promotes what is due, and returns the next due time.
local function promote(queues)
  local soonest, room = context.NEVER, context.STEP
  for _, queue in ipairs(queues) do
    local _, at = batch.first("due:" .. queue[1])
    if at and at <= now and room > 0 then
      room = room - require("dispatch/timers").promote(queue[1], room)
      require("runtime/commit").indexes()
      _, at = batch.first("due:" .. queue[1])
    end
    soonest = math.min(soonest, at or soonest)
  end
  return soonest
end

-- Starts one job, unless it has expired. A member of a group has no source: the group counts as one start.
local function start(haul, seq, source, packed)
  local job, jobs = require("jobs/records").get(seq, packed), require("jobs/transitions")
  local x, n = job.x, #haul.jobs + 1
  if x and x.expires_at and x.expires_at <= now then
    haul.cut = true
    return jobs.abandon(job, "cancelled", "expired before it could start")
  end
  meta.claims = meta.claims + 1
  job.lease, job.claim, job.started = haul.lease, meta.claims, now
  if x then x.progress = nil end
  jobs.move(job, "running", "started")
  haul.jobs[n], haul.ids[n], haul.seqs[n] = job, job.id, seq
  if not (x and x.payload_blob) then haul.bytes = haul.bytes + job.size end
  if source then
    limits.started(source, 1)
    haul.bytes = haul.bytes + haul.surcharge
  end
end

local function start_plain(haul, seqs, sources)
  if seqs[1] then require("dispatch/express").start(haul, seqs, sources, start, MAX_BYTES) end
end

-- Keys and groups are taken one at a time, as each take changes whose turn is next. Returns how many
-- jobs started.
local function take_indexed(haul, shelf, source, room, members)
  local before = #haul.jobs
  if source.kind == "k" then
    local seq = require("features/concurrency_keys/states").take(shelf.queue, source.task)
    if seq then start(haul, seq, source) else haul.parked = haul.parked + 1 end
    stock.rerank_keyed(shelf)
  else
    local seqs = require("features/batches").take(shelf.queue, source.task, room)
    require("jobs/records").load(seqs)
    for _, seq in ipairs(seqs) do
      if haul.bytes < MAX_GROUP_BYTES then start(haul, seq) end
    end
    if #haul.jobs > before then
      haul.groups[#haul.groups + 1] = { before, #haul.jobs - before }
      limits.started(source, members and #haul.jobs - before or 1)
    end
    require("runtime/commit").indexes()
    stock.rerank(shelf, source, (select(2, batch.first("ripe:" .. shelf.queue .. "\t" .. source.task))))
  end
  haul.cut = haul.cut or haul.parked >= MAX_PARKED or haul.bytes >= MAX_BYTES or #haul.jobs >= context.STEP
  return #haul.jobs - before
end

local function by_weight(shelves, turn)
  local total = 0
  for i = 1, #shelves do total = total + shelves[i].weight end
  turn = turn % total
  for i = 1, #shelves do
    turn = turn - shelves[i].weight
    if turn < 0 then return i end
  end
end

-- When all that can be claimed is in one lane, there is nothing to choose between.
local function fill_from_one(haul, shelf, order)
  local source = stock.best(shelf)
  if not source or source.kind ~= "p" or shelf.plain[2] or shelf.keyed[1] then return false end
  local ahead = order.short and order.short[source.task] and order.ahead or 0
  local count = math.min(order.slots + ahead, limits.namespace(), source.gate.room, shelf.gate.room)
  local seqs = stock.run(shelf, source, count)
  source.gate.room, shelf.gate.room = source.gate.room - #seqs, shelf.gate.room - #seqs
  start_plain(haul, seqs, source)
  return true
end

-- Whether each member of this source's groups runs by itself, and so takes a slot and counts against limits.
local function runs_singly(source, order)
  if order.members then return not (order.whole and order.whole[source.task]) end
  return not require("jobs/policy").setting(require("jobs/policy").task(source.task), "batch")
end

local function fill(haul, shelves, order)
  local slots, ahead, short, turn = order.slots, order.ahead or 0, order.short or {}, haul.turn
  local room, best, next_seq = limits.namespace(), stock.best, stock.next
  if slots <= 0 or room <= 0 or shelves[1] and not shelves[2] and fill_from_one(haul, shelves[1], order) then return end
  local seqs, sources, n = {}, {}, 0
  while slots > 0 and room > 0 and shelves[1] and not haul.cut do
    local index = shelves[2] and by_weight(shelves, turn) or 1
    local shelf = shelves[index]
    local source, contested = best(shelf)
    local count, starts = 1, 1
    if contested then stock.pass_turn(shelf) end
    if not source then
      table.remove(shelves, index)
      count = 0
    elseif source.kind == "p" then
      n = n + 1
      seqs[n], sources[n] = next_seq(shelf, source, slots + ahead), source
    else
      start_plain(haul, seqs, sources)
      seqs, sources, n = {}, {}, 0
      local members = source.kind == "g" and runs_singly(source, order)
      local most = members and math.min(room, slots, source.gate.room, shelf.gate.room) or room
      count = haul.cut and 0 or take_indexed(haul, shelf, source, most, members)
      starts = members and count or 1
    end
    if count > 0 then
      local of_task, of_queue = source.gate, shelf.gate
      of_task.room, of_queue.room, turn, room = of_task.room - starts, of_queue.room - starts, turn + 1, room - count
      if ahead > 0 and short[source.task] then ahead = ahead - 1 else slots = slots - starts end
    end
  end
  start_plain(haul, seqs, sources)
  haul.turn = turn
end

-- Returns the haul: seqs, ids and jobs (where a plain job's source stands for it), groups ({offset,
-- count} within those), turn, more (claim again at once), throttled (a limit holds jobs back), and
-- soonest (when something next falls due).
function claim.take(order)
  local haul = {
    lease = order.lease, turn = order.turn or 0, jobs = {}, ids = {}, seqs = {}, groups = {}, bytes = 0, parked = 0,
    surcharge = order.ahead and FEATURE_BYTES or 0, cut = false, more = false, throttled = false, soonest = 0,
  }
  local soonest, shelves, stocked = promote(order.queues), {}, {}
  for i, queue in ipairs(order.queues) do
    shelves[i] = stock.open(queue[1], queue[2], order.profile)
    if shelves[i].gate then stocked[#stocked + 1] = shelves[i] end
  end
  fill(haul, stocked, order)
  limits.charge()
  local wake = require("dispatch/wake")
  for _, shelf in ipairs(shelves) do
    local left = shelf.gate and (haul.cut or stock.best(shelf) or shelf.partial and #haul.jobs > 0)
    if left and limits.namespace() <= 0 then
      limits.starve(shelf.queue)
      haul.throttled = haul.throttled or context.quota.max_running > 0
    elseif left then
      haul.more = true
      wake.token(shelf.queue, order.profile)
    else
      local at, throttled = stock.wait(shelf)
      soonest, haul.throttled = math.min(soonest, at), haul.throttled or throttled
    end
  end
  haul.soonest = soonest
  return haul
end

-- How long a claimer may sleep, in ms, or nil if only a wake-up can bring work. Ask after committing.
function claim.wait(haul)
  local at = math.min(haul.soonest, meta.chores)
  return at < context.NEVER and math.max(0, at - context.micros / 1000) or nil
end

return claim
