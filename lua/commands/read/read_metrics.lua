-- flags: no-writes
-- Reads a page of the periods of activity that overlap a window, newest first (see jobs/periods).
--
-- In:  window (ms); queue, for that one alone; now and minute, as the page before gave them.
-- Out: now; minute (where to go on, if there is more); periods (the start and width of each); next_rollup (which
--      changes with every roll-up); then the fields of each period.
local KEY = require("runtime/key_names")
local calls = require("runtime/calls")
local context = require("runtime/context")
local periods = require("jobs/periods")

local WIDTHS, WIDEST = { 1, 5, 20 }, 20
local MAX_MINUTES, ENOUGH_FIELDS = 240, 1000
local FORMAT1_NAMES = { "complete", "retry", "dead", "cancelled", "attempts", "wait_ms", "run_ms" }

local request, found, hashes, size = context.request, {}, {}, 0
local now = request.now or context.now
local oldest, newest = math.floor((now - request.window) / 60000), request.minute or math.floor(now / 60000)

local wanted, format1_wanted
if request.queue then
  wanted, format1_wanted = { request.queue }, {}
  for i, name in ipairs(FORMAT1_NAMES) do format1_wanted[i] = request.queue .. "\t" .. name end
end

local function read(key, start, width, only)
  local fields = only and {} or redis.call("HGETALL", key)
  for i, value in ipairs(only and redis.call("HMGET", key, unpack(only)) or {}) do
    if value then fields[#fields + 1], fields[#fields + 2] = only[i], value end
  end
  if fields[1] then found[#found + 1], hashes[#hashes + 1], size = { start, width }, fields, size + #fields / 2 end
end

local reply = { now = now, periods = found, next_rollup = calls.first(context.prefix .. KEY.rollups) or "" }
for minute = newest, oldest - oldest % WIDEST, -1 do
  if size >= ENOUGH_FIELDS or newest - minute >= MAX_MINUTES then
    reply.minute = minute
    break
  end
  for _, width in ipairs(WIDTHS) do
    if minute % width == 0 and minute + width > oldest then read(periods.key(width, minute), minute, width, wanted) end
  end
  if minute >= oldest then
    read(context.prefix .. KEY.format1_minute .. calls.int(minute), minute, 1, format1_wanted)
  end
end
return { cjson.encode(reply), hashes }
