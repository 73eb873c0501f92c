-- Queues take turns at a limit that spans them. Otherwise the worker that frees a slot would take it
-- again in the same script, and a queue with workers of its own would never get one.
--
-- A limit's line is a list of {queue, lapse}. Room is kept for each queue that is ahead of the claimer's,
-- and its workers are woken. If none comes by `lapse`, as when all are busy, it loses its place.
local KEY = require("runtime/key_names")
local context = require("runtime/context")

local key, now = context.prefix .. KEY.waiters, context.now
local KEEP_MS = 200

local waiters = {}

function waiters.reserve(gate, claimer)
  local stored = redis.call("HGET", key, gate.name)
  local line, ahead = { stored = stored, entries = {}, blocked = {} }, true
  gate.line = line
  for _, entry in ipairs(stored and cjson.decode(stored) or {}) do
    local queue, lapse = entry[1], entry[2]
    if claimer[queue] or not lapse or math.abs(lapse - KEEP_MS / 2 - now) < KEEP_MS / 2 + 1 then
      table.insert(line.entries, entry)
      ahead = ahead and not claimer[queue]
      if ahead and gate.room > 0 then
        if not lapse then require("dispatch/wake").queue(queue) end
        entry[2] = lapse or now + KEEP_MS
        gate.room, line.lapse = gate.room - 1, math.min(line.lapse or context.NEVER, entry[2] + 2)
      end
    end
  end
end

-- A claimer that got through goes to the back of the line, if it wants more.
function waiters.update(gate, claimer, looked)
  local line, entries = gate.line, {}
  for _, entry in ipairs(line.entries) do
    local queue = entry[1]
    if not claimer[queue] or gate.started == 0 and not looked then
      entries[#entries + 1] = entry
    elseif gate.started == 0 and line.blocked[queue] then
      entries[#entries + 1], line.blocked[queue] = { queue }, nil
    end
  end
  for queue in pairs(line.blocked) do entries[#entries + 1] = { queue } end
  local text = entries[1] and cjson.encode(entries) or false
  if text == line.stored then return end
  if text then redis.call("HSET", key, gate.name, text) else redis.call("HDEL", key, gate.name) end
end

return waiters
