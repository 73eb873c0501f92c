-- The short way to enqueue: appends one run of plain jobs to one lane, with none of the buffering that
-- the state machine needs. It writes exactly what submit would. Returns nil, having written nothing,
-- if the task or queue needs the long way.
local context = require("context")
local layout = require("layout")

return function(run)
  local prefix, meta, now, call, sub, format = context.prefix, context.meta, context.now, redis.call, string.sub,
    string.format
  local task, queue, priority = run.task, run.queue, run.priority
  local found = call("HMGET", KEYS[1], "task:" .. task, "wake:" .. (queue or "default"))
  local document, profiles = found[1], found[2]
  -- A search is much cheaper than decoding, and most documents have nothing to add.
  if document and (not (queue and priority) or string.find(document, '"batch"', 1, true)
    or string.find(document, '"expires"', 1, true)) then
    local defaults = cjson.decode(document).defaults or {}
    if defaults.batch or defaults.expires then return nil end
    if not queue and defaults.queue then profiles = call("HGET", KEYS[1], "wake:" .. defaults.queue) end
    queue, priority = queue or defaults.queue, priority or defaults.priority
  end
  if not profiles then return nil end
  queue, priority = queue or "default", priority or 0
  local earlier = require("receipt").take()
  if earlier then return earlier end

  local count, x, band = (#ARGV - 3) / 2, run.x or "", priority * layout.BAND
  local ranks, lines = {}, { format("%s\t%d\n\t%s\tenqueued\tready\t0\t", queue, now, task) }
  local packed, payloads, ids, filled, listed, directory = {}, {}, {}, 0, 0, nil
  for i = 1, count do
    local id, payload, number = ARGV[2 * i + 2], ARGV[2 * i + 3], meta.seq + i
    local seq, home = format("%d", number), layout.directory(id)
    if home ~= directory then
      if directory then call("HSET", prefix .. directory, unpack(ids, 1, listed)) end
      directory, listed = home, 0
    end
    ids[listed + 1], ids[listed + 2], listed = id, seq, listed + 2
    packed[filled + 1], payloads[filled + 1], payloads[filled + 2] = seq, seq, payload
    packed[filled + 2] = struct.pack(layout.RECORD, id, queue, task, "ready", "", x, priority, 0, #payload,
      now, now, 0, 0, 0, 0)
    filled = filled + 2
    if i == count or number % 100 == 99 then
      local page = sub(seq, 1, -3)
      call("HSET", prefix .. "jobs:" .. page, unpack(packed, 1, filled))
      call("HSET", prefix .. "payloads:" .. page, unpack(payloads, 1, filled))
      if math.floor(number / 100) ~= meta.page then
        meta.page = math.floor(number / 100)
        call("ZADD", prefix .. "pages", page, page)
      end
      filled = 0
    end
    ranks[2 * i - 1], ranks[2 * i], lines[i + 1] = band == 0 and seq or format("%d", number - band), seq, id
  end
  meta.seq, meta.pending = meta.seq + count, meta.pending + count
  call("HSET", prefix .. directory, unpack(ids, 1, listed))
  call("ZADD", prefix .. "lane:" .. queue .. "\t" .. task, unpack(ranks))
  call("ZADD", prefix .. "heads:" .. queue, "LT", ranks[1], "p" .. task)
  call("HINCRBY", prefix .. "counts", queue .. "\t" .. task .. "\tready", format("%d", count))
  for profile in string.gmatch(profiles, "%S+") do
    call("ZADD", prefix .. "wake:" .. queue .. "\t" .. profile, "0", "")
  end
  require("publish")(queue, table.concat(lines, "\n"))
  context.save()
  return "{}"
end
