-- Claims jobs for a lease from several queues.
--
-- The order has: queues ({name, weight} pairs), profile, lease, turn (where the weighted rotation
-- stands), slots, and optionally short (a set of tasks) with ahead (how many of their jobs need no
-- slot), and members (true if each member of a group takes a slot).
local batch = require("batch")
local context = require("context")
local limits = require("limits")
local stock = require("stock")

local meta, now = context.meta, context.now
local MAX_BYTES = 1048576
local MAX_PARKED = 200

local claim = {}

-- Promotes what is due, and returns the next due time.
local function promote(queues)
  local soonest, room = context.NEVER, context.STEP
  for _, queue in ipairs(queues) do
    local _, at = batch.first("due:" .. queue[1])
    if at and at <= now and room > 0 then
      room = room - require("timers").promote(queue[1], room)
      require("commit").indexes()
      _, at = batch.first("due:" .. queue[1])
    end
    soonest = math.min(soonest, at or soonest)
  end
  return soonest
end

-- Starts the chosen jobs that have not expired, and returns how many. A group passes no `sources`: it
-- is taken whole, and its caller counts it as one start.
local function start(haul, seqs, sources)
  if #seqs == 0 then return 0 end
  local loaded, jobs, taken = require("records").load(seqs), require("jobs"), haul.jobs
  local before, n = #taken, #taken
  for i = 1, #seqs do
    local job = loaded[seqs[i]]
    local x = job.x
    if sources and haul.bytes >= MAX_BYTES then
      haul.cut = true
      break
    elseif x and x.expires_at and x.expires_at <= now then
      jobs.abandon(job, "cancelled", "expired before it could start")
      haul.cut = true
    else
      meta.claims = meta.claims + 1
      job.lease, job.claim, job.started = haul.lease, meta.claims, now
      if x then x.progress = nil end
      jobs.move(job, "running", "started")
      n = n + 1
      taken[n] = job
      if not (x and x.payload_blob) then haul.bytes = haul.bytes + job.size end
      if sources then
        local of_task, of_queue = sources[i].gate, limits.queue(job.queue)
        of_task.started, of_queue.started = of_task.started + 1, of_queue.started + 1
      end
    end
  end
  return n - before
end

-- Keys and groups are taken one at a time, as each take changes whose turn is next. Returns how many
-- jobs started.
local function take_indexed(haul, shelf, source, room)
  local count, index
  if source.kind == "k" then
    local seq = require("keys").take(shelf.queue, source.task)
    count, index = start(haul, { seq }, { source }), "turns:"
    if not seq then haul.parked = haul.parked + 1 end
  else
    local first = #haul.jobs + 1
    count, index = start(haul, require("groups").take(shelf.queue, source.task, room)), "ripe:"
    if count > 0 then
      haul.groups[#haul.groups + 1] = { first - 1, count }
      source.gate.started, shelf.gate.started = source.gate.started + 1, shelf.gate.started + 1
    end
  end
  require("commit").indexes()
  local _, rank = batch.first(index .. shelf.queue .. "\t" .. source.task)
  stock.rerank(source, rank)
  return count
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

local function fill(haul, shelves, order)
  local slots, ahead, short, turn = order.slots, order.ahead or 0, order.short or {}, order.turn or 0
  local room = limits.namespace()
  local seqs, sources, n = {}, {}, 0
  while slots > 0 and room > 0 and shelves[1] and not haul.cut do
    local index = shelves[2] and by_weight(shelves, turn) or 1
    local shelf = shelves[index]
    local source, contested = stock.best(shelf)
    if not source then
      table.remove(shelves, index)
    else
      local count = 1
      if contested then stock.pass_turn(shelf) end
      if source.kind == "p" then
        n = n + 1
        seqs[n], sources[n] = stock.next(shelf, source, math.ceil((slots + ahead) / #shelf.sources)), source
      else
        start(haul, seqs, sources)
        seqs, sources, n = {}, {}, 0
        count = haul.cut and 0 or take_indexed(haul, shelf, source, order.members and math.min(room, slots) or room)
        haul.cut = haul.cut or haul.parked >= MAX_PARKED or haul.bytes >= MAX_BYTES or #haul.jobs >= context.STEP
      end
      if count > 0 then
        source.gate.room, shelf.gate.room = source.gate.room - 1, shelf.gate.room - 1
        turn, room = turn + 1, room - count
        if ahead > 0 and short[source.task] then
          ahead = ahead - 1
        else
          slots = slots - (order.members and count or 1)
        end
      end
    end
  end
  start(haul, seqs, sources)
  haul.turn = turn
end

-- Returns the haul: jobs, groups ({offset, count} within jobs), turn, more (claim again at once),
-- throttled (a limit holds jobs back), and soonest (when something next falls due).
function claim.take(order)
  local haul = { lease = order.lease, jobs = {}, groups = {}, bytes = 0, parked = 0 }
  local soonest, shelves, stocked = promote(order.queues), {}, {}
  for i, queue in ipairs(order.queues) do
    shelves[i] = stock.open(queue[1], queue[2], order.profile)
    if shelves[i].gate then stocked[#stocked + 1] = shelves[i] end
  end
  fill(haul, stocked, order)
  limits.charge()
  local wake = require("wake")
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
