-- What every script starts from: the key prefix, one reading of the clock, the request, and the
-- namespace's counters.
--
-- KEYS[1] is the namespace's meta hash and KEYS[2] never exists. Declaring both makes a cluster
-- answer TRYAGAIN or ASK during a slot migration, before anything has run.
-- ARGV[1] is the database number, ARGV[2] the request's ticket (see receipt), ARGV[3] its fields as
-- JSON, and the rest are opaque bodies.
local FORMAT = "1"
local COUNTERS = "<ddddddddddd"

local time = redis.call("TIME")
local micros = time[1] * 1000000 + time[2]
local stored = redis.call("HMGET", KEYS[1], "format", "counters", "quota")

local context = {
  prefix = string.sub(KEYS[1], 1, -5),
  micros = micros,
  now = math.floor(micros / 1000),
  request = cjson.decode(ARGV[3]),
  quota = stored[3] and cjson.decode(stored[3]),
  -- Modules that buffer writes leave a function here, and `commit` calls it.
  writers = {},
  -- The jobs that this script holds in memory, once it has loaded any (see records).
  loaded = false,
  -- How many jobs one step of a script may touch.
  STEP = 500,
  NEVER = 2 ^ 53,
}

-- Ends the script with a typed error. Call it only before the first write.
function context.refuse(reason, message)
  error({ err = "FLEXIQ " .. cjson.encode({ reason = reason, message = message }) })
end

if stored[1] and stored[1] ~= FORMAT then
  context.refuse("FORMAT_TOO_NEW", "this namespace is stored in format " .. stored[1]
    .. " and this release reads format " .. FORMAT .. "; upgrade flexiq-redis")
end

-- Sequence numbers start at 100 so that every one has a page: all but its last two digits.
local seq, page, claims, position, pending, running, kept, budget, chores, swept, starved =
  99, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0
if stored[2] then
  seq, page, claims, position, pending, running, kept, budget, chores, swept, starved =
    struct.unpack(COUNTERS, stored[2])
end
local meta = {
  seq = seq, -- the last number given to a job or to a key's turn
  page = page, -- the newest page in the index of pages
  claims = claims, -- the last claim number
  position = position, -- bytes of events published so far
  pending = pending,
  running = running,
  kept = kept, -- bytes of finished jobs that the budget may trim
  budget = budget,
  chores = chores, -- when housekeeping next has something to do
  swept = swept, -- when it last ran
  starved = starved, -- 1 if some queue waits for a concurrency slot
}
context.meta = meta

function context.save()
  local packed = struct.pack(COUNTERS, meta.seq, meta.page, meta.claims, meta.position, meta.pending,
    meta.running, meta.kept, meta.budget, meta.chores, meta.swept, meta.starved)
  if not stored[1] then
    redis.call("HSET", KEYS[1], "format", FORMAT, "counters", packed)
  elseif packed ~= stored[2] then
    redis.call("HSET", KEYS[1], "counters", packed)
  end
end

-- Exact, where tostring and `..` round to 14 digits.
function context.int(number)
  return string.format("%d", number)
end

-- Whether housekeeping is due. A sweep in the future means that the clock has gone back.
function context.untidy()
  return context.now >= meta.chores or math.abs(context.now - meta.swept) >= 1000
end

function context.remind(at)
  meta.chores = math.min(meta.chores, at)
end

return context
