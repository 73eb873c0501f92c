-- flags: allow-oom
-- Finds what has fallen due: ticks of schedules, and workflow runs with something to decide. A run that
-- is handed out falls due again shortly, in case its taker dies.
--
-- In:  apps (whose ticks to read), sealers (whose runs to take); app, release and grace (see releases);
--      or leaving, which passes the wake-ups on to another worker.
-- Out: now, schedules and runs (whose payload, input and result index the bodies), wait (ms until more
--      is due), declare (this release should now be in force).
local KEY = require("runtime/key_names")
local calls = require("runtime/calls")
local context = require("runtime/context")

local request, prefix, now = context.request, context.prefix, context.now
local LIMIT, MAX_BYTES, RETAKE_MS = 32, 1048576, 2000
local reply, bodies, bytes, soonest = { now = now, schedules = {}, runs = {} }, {}, 0, context.NEVER

local function attach(body)
  bodies[#bodies + 1], bytes = body, bytes + #body
  return #bodies - 1
end

-- Calls `take` for the due members of one family's sets.
local function gather(family, names, take)
  for _, name in ipairs(names) do
    local set = prefix .. family .. "due:" .. name
    local _, at = calls.first(set)
    if at and request.leaving then
      redis.call("ZADD", prefix .. family .. "wake:" .. name, 0, "")
    elseif at and at <= now then
      for _, member in ipairs(calls.due(set, LIMIT)) do
        if bytes < MAX_BYTES then take(member, set) end
      end
      _, at = calls.first(set)
    end
    soonest = math.min(soonest, at or soonest)
  end
end

if request.app then
  local releases = require("features/schedules/releases")
  local app = releases.app(request.app)
  reply.declare = not (app and releases.find(app, request.release))
  if not reply.declare then
    reply.declare = releases.attend(app, request.release, request.grace) and app.current ~= request.release
    releases.save(app)
  end
end

gather(KEY.ticks, request.apps, function(name)
  local schedule = require("features/schedules/documents").get(name)
  schedule.payload = attach(require("features/schedules/documents").payload(name))
  table.insert(reply.schedules, schedule)
end)

gather(KEY.runs, request.sealers, function(id, set)
  redis.call("ZADD", set, calls.int(now + RETAKE_MS), id)
  table.insert(reply.runs, require("features/workflows/runs").snapshot(id, attach))
end)

reply.wait = soonest < context.NEVER and math.max(0, soonest - context.micros / 1000) or nil
return { cjson.encode(reply), bodies }
