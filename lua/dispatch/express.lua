-- The short way to start and to complete plain jobs, those with no extras. It writes exactly what the
-- state machine would, but a page at a time and without making a table of each job, which is most of
-- what a job costs there. Whatever is not plain is left to the state machine.
local context = require("runtime/context")
local counts = require("jobs/counts")
local events = require("jobs/events")

local RECORD = require("jobs/layout").RECORD
local prefix, meta, now = context.prefix, context.meta, context.now
local call, sub, pack, unpack_record = redis.call, string.sub, struct.pack, struct.unpack

local express = {}

-- For each page that the jobs are on: their sequence numbers, their places in `seqs`, and how many.
local function paginate(seqs)
  local pages = {}
  for i = 1, #seqs do
    local page = sub(seqs[i], 1, -3)
    local on = pages[page]
    if on then
      local n = on[3] + 1
      on[1][n], on[2][n], on[3] = seqs[i], i, n
    else
      pages[page] = { { seqs[i] }, { i }, 1 }
    end
  end
  return pages
end

local function read(kind, pages)
  local into = {}
  for page, on in pairs(pages) do
    local found, places = call("HMGET", prefix .. kind .. page, unpack(on[1])), on[2]
    for i = 1, #places do into[places[i]] = found[i] end
  end
  return into
end

local function write(kind, pages, values)
  local fields = {}
  for page, on in pairs(pages) do
    local own, places, n = on[1], on[2], 0
    for i = 1, #places do
      local value = values[places[i]]
      if value then fields[n + 1], fields[n + 2], n = own[i], value, n + 2 end
    end
    if n > 0 then call("HSET", prefix .. kind .. page, unpack(fields, 1, n)) end
  end
end

-- Starts jobs from plain lanes, in order, adding them to the haul. `sources` is each job's source, or
-- one for them all. A job that is not plain goes to `otherwise`, and so must any that this script has
-- already loaded. Stops when the haul is `full`.
function express.start(haul, seqs, sources, otherwise, full)
  local pages, loaded = paginate(seqs), context.loaded
  local packed, used, lease, only = read("jobs:", pages), {}, haul.lease, sources.task and sources
  local taken, ids, hauled, stopped = haul.jobs, haul.ids, haul.seqs, false
  for i = 1, #seqs do
    local seq, record, source = seqs[i], packed[i], only or sources[i]
    local id, queue, task, _, x, priority, size, created, due
    packed[i] = false
    if not (loaded and loaded[seq]) then
      id, queue, task, _, _, x, priority, _, size, created, due = unpack_record(RECORD, record)
    end
    stopped = stopped or haul.bytes >= full
    if stopped then
      haul.cut = true
    elseif x ~= "" then
      otherwise(haul, seq, source, record)
    else
      local claim, n, started = meta.claims + 1, #taken + 1, source.started
      packed[i] = pack(RECORD, id, queue, task, "running", lease, "", priority, 0, size, created, due, now, 0, claim, 0)
      meta.claims, haul.bytes, taken[n], ids[n], hauled[n] = claim, haul.bytes + size, source, id, seq
      if not started then
        started = { {}, {} }
        source.started, used[#used + 1] = started, source
      end
      n = #started[1] + 1
      started[1][n], started[2][n] = seq, id
    end
  end
  write("jobs:", pages, packed)
  haul.pages = #hauled == #seqs and hauled[1] == seqs[1] and not haul.cut and { pages, #seqs }
  for _, source in ipairs(used) do
    local started, queue, task = source.started, source.queue, source.task
    local lane = "lane:" .. queue .. "\t" .. task
    call("ZREM", prefix .. lane, unpack(started[1]))
    call("SADD", prefix .. "held:" .. lease, unpack(started[1]))
    require("dispatch/lanes").restate(queue, "p" .. task, lane)
    counts.move(source, "ready", "running", #started[1])
    events.add_plain(queue, task, "started", "running", started[2])
    require("dispatch/limits").started(source, #started[1])
    source.started = false
  end
end

function express.payloads(haul)
  -- Most hauls were started in one go, whose pages are then the haul's.
  return read("payloads:", haul.pages and haul.pages[2] == #haul.seqs and haul.pages[1] or paginate(haul.seqs))
end

-- Completes the plain jobs among `seqs` whose `claims` the lease holds. `bodies`, if there are any
-- results, has each one's place in ARGV, or 0. Returns the places in `seqs` of all the others.
function express.complete(lease, seqs, claims, bodies)
  local pages, policy, metrics = paginate(seqs), require("jobs/policy"), require("jobs/metrics")
  local packed, results, others, lines, line = read("jobs:", pages), {}, {}, {}, {}
  for i = 1, #seqs do
    local id, queue, task, state, holder, x, priority, _, size, created, due, started, claim
    if packed[i] then
      id, queue, task, state, holder, x, priority, _, size, created, due, started, _, claim =
        unpack_record(RECORD, packed[i])
    end
    if x == "" and (task ~= line.task or queue ~= line.queue) then
      local name = queue .. "\t" .. task
      line = lines[name]
        or { queue = queue, task = task, ids = {}, seqs = {}, timings = {}, bytes = 0, returned = false }
      if not lines[name] then lines[name], line.promised = line, policy.option(line, "result_ttl") or false end
    end
    if x == "" and claim == claims[i] and holder == lease and state == "running" and not line.promised then
      local result, n, timings = bodies and ARGV[bodies[i]], #line.ids + 1, line.timings
      if result then
        size, results[i], line.returned = size + #result, result, line.returned or {}
        line.returned[n] = true
      end
      packed[i] = pack(RECORD, id, queue, task, "complete", lease, "", priority, 0, size, created, due, started, now,
        claim, result and 1 or 0)
      line.ids[n], line.seqs[n], line.bytes = id, seqs[i], line.bytes + size
      timings[2 * n - 1], timings[2 * n] = due, started
    else
      packed[i], others[#others + 1] = false, i
    end
  end
  write("jobs:", pages, packed)
  if bodies then write("results:", pages, results) end
  for _, done in pairs(lines) do
    if done.ids[1] then
      call("SREM", prefix .. "held:" .. lease, unpack(done.seqs))
      require("jobs/retention").add_plain(done.queue, done.seqs, done.returned, done.bytes)
      counts.move(done, "running", "complete", #done.ids)
      events.add_plain(done.queue, done.task, "completed", "complete", done.ids)
      metrics.completed(done.queue, done.timings)
      if meta.starved == 1 then require("dispatch/limits").slot_freed() end
    end
  end
  return others
end

return express
