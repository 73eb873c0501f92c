-- The short way to enqueue one run of plain jobs, with none of the buffering that the state machine needs.
-- It writes exactly what submit, and for a job that an idle worker takes at once, claim would.
local context = require("runtime/context")
local layout = require("jobs/layout")

local prefix, meta, now = context.prefix, context.meta, context.now
local call, format, find = redis.call, string.format, string.find

local function list_page(number)
  meta.page = math.floor(number / 100)
  call("ZADD", prefix .. "pages", meta.page, meta.page)
end

-- Starts one job in a worker that has offered a slot, unless a limit or an earlier job could be in the way.
local function hand_over(queue, task, priority, x, of_task, of_queue)
  if of_queue and (find(of_queue, '"override"', 1, true) or find(of_queue, '"paused"', 1, true))
    or meta.pending > 0 and call("EXISTS", prefix .. "heads:" .. queue) == 1 then
    return false
  end
  local document = cjson.decode(of_task)
  local defaults = document.defaults
  if not defaults or document.override or document.paused or defaults.rate_limit or defaults.max_concurrent
    or defaults.alias_of then
    return false
  end
  local id, payload, number, claim = ARGV[4], ARGV[5], meta.seq + 1, meta.claims + 1
  local seq, timeout = format("%d", number), x ~= "" and cjson.decode(x).timeout or defaults.timeout or layout.TIMEOUT
  local heading = format("%d\t%s\t%s\t%s\t%s\t%d\n", claim, seq, id, queue, task, timeout)
  local lease = require("dispatch/handoff").take(queue, task, heading .. payload)
  if not lease then return false end
  meta.seq, meta.claims, meta.running = number, claim, meta.running + 1
  local page, counts = string.sub(seq, 1, -3), prefix .. "counts"
  call("HSET", prefix .. "jobs:" .. page, seq,
    struct.pack(layout.RECORD, id, queue, task, "running", lease, x, priority, 0, #payload, now, now, now, 0, claim, 0))
  call("HSET", prefix .. "payloads:" .. page, seq, payload)
  call("HSET", prefix .. layout.directory(id), id, seq)
  if math.floor(number / 100) ~= meta.page then list_page(number) end
  call("SADD", prefix .. "held:" .. lease, seq)
  call("HINCRBY", counts, queue .. "\t" .. task .. "\trunning", "1")
  call("HINCRBY", counts, queue .. "\t\trunning", "1")
  call("HINCRBY", counts, "\t" .. task .. "\trunning", "1")
  require("jobs/publish")(queue,
    format("%s\t%d\n\t%s\tenqueued\tready\t0\t\n%s\n\t%s\tstarted\trunning\t0\t\n%s", queue, now, task, id, task, id))
  return true
end

local function line_up(queue, task, priority, x, profiles)
  local count, band, pack, RECORD = (#ARGV - 3) / 2, priority * layout.BAND, struct.pack, layout.RECORD
  local ranks, lines = { false, false }, { format("%s\t%d\n\t%s\tenqueued\tready\t0\t", queue, now, task), false }
  local packed, payloads, ids, rests = { false, false }, { false, false }, { false, false }, {}
  local filled, listed, directory, directory_of = 0, 0, nil, layout.directory
  for i = 1, count do
    local id, payload, number = ARGV[2 * i + 2], ARGV[2 * i + 3], meta.seq + i
    local seq, home = format("%d", number), directory_of(id)
    if home ~= directory then
      if directory then call("HSET", prefix .. directory, unpack(ids, 1, listed)) end
      directory, listed = home, 0
    end
    ids[listed + 1], ids[listed + 2], listed = id, seq, listed + 2
    packed[filled + 1], payloads[filled + 1], payloads[filled + 2] = seq, seq, payload
    -- A record starts with the id, and in a run the rest differs only by the payload's size.
    local size = #payload
    local rest = rests[size] or pack(RECORD, "", queue, task, "ready", "", x, priority, 0, size, now, now, 0, 0, 0, 0)
    packed[filled + 2], rests[size] = id .. rest, rest
    filled = filled + 2
    if i == count or number % 100 == 99 then
      local page = string.sub(seq, 1, -3)
      call("HSET", prefix .. "jobs:" .. page, unpack(packed, 1, filled))
      call("HSET", prefix .. "payloads:" .. page, unpack(payloads, 1, filled))
      if math.floor(number / 100) ~= meta.page then list_page(number) end
      filled = 0
    end
    ranks[2 * i - 1], ranks[2 * i], lines[i + 1] = band == 0 and seq or format("%d", number - band), seq, id
  end
  meta.seq, meta.pending = meta.seq + count, meta.pending + count
  call("HSET", prefix .. directory, unpack(ids, 1, listed))
  call("ZADD", prefix .. "lane:" .. queue .. "\t" .. task, unpack(ranks))
  call("ZADD", prefix .. "heads:" .. queue, "LT", ranks[1], "p" .. task)
  call("HINCRBY", prefix .. "counts", queue .. "\t" .. task .. "\tready", count == 1 and "1" or count)
  if profiles ~= "" then
    for profile in string.gmatch(profiles, "%S+") do
      call("ZADD", prefix .. "wake:" .. queue .. "\t" .. profile, "0", "")
    end
  end
  require("jobs/publish")(queue, table.concat(lines, "\n"))
end

-- Returns nil, having written nothing, if the task or the queue needs the long way.
return function(run)
  local task, queue, priority = run.task, run.queue or "default", run.priority
  local found = call("HMGET", KEYS[1], "wake:" .. queue, "queue:" .. queue, "task:" .. task)
  local of_task = found[3]
  if not (of_task and find(of_task, '"defaults"', 1, true)) then return nil end
  -- A search is much cheaper than decoding, and most documents have nothing to add.
  if of_task and (not (run.queue and priority) or find(of_task, '"batch"', 1, true)
    or find(of_task, '"expires"', 1, true)) then
    local defaults = cjson.decode(of_task).defaults or {}
    if defaults.batch or defaults.expires then return nil end
    priority = priority or defaults.priority
    if not run.queue and (defaults.queue or queue) ~= queue then
      queue = defaults.queue
      found = call("HMGET", KEYS[1], "wake:" .. queue, "queue:" .. queue)
    end
  end
  local profiles, x = found[1], run.x or ""
  if not profiles then return nil end
  local earlier = require("runtime/idempotency").take()
  if earlier then return earlier end
  if profiles == "" or #ARGV > 5 or not of_task or not hand_over(queue, task, priority or 0, x, of_task, found[2]) then
    line_up(queue, task, priority or 0, x, profiles)
  end
  if context.request.audit then
    context.audited = {}
    for i = 4, #ARGV, 2 do context.audited[i / 2 - 1] = ARGV[i] end
    require("runtime/audit").record(context.request.audit)
  end
  context.save()
  return "{}"
end
