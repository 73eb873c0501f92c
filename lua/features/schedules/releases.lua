-- Which code's schedules and task defaults are in force. An app has releases, in the order in which Redis first saw
-- them, and the last of those that still has a worker wins.
--
-- An app's document has: id, releases ({digest, seen, steady}), current (the digest in force), names (of
-- the schedules that it declares) and deleted (those of them that an operator removed).
local KEY = require("runtime/key_names")
local calls = require("runtime/calls")
local context = require("runtime/context")

local now = context.now
local APPS = context.prefix .. KEY.schedules .. ":apps"
local MAX_RELEASES = 50
-- A worker looks at least every 5 s.
local SILENT_MS = 15000

local releases = {}

function releases.app(id)
  local stored = redis.call("HGET", APPS, id)
  return stored and cjson.decode(stored) or nil
end

function releases.save(app)
  redis.call("HSET", APPS, app.id, cjson.encode(app))
end

function releases.find(app, digest)
  for rank, release in ipairs(app.releases) do
    if release.digest == digest then return release, rank end
  end
end

function releases.running(id, within)
  for _, release in ipairs((releases.app(id) or {}).releases or {}) do
    if release.seen > now - (within or SILENT_MS) then return true end
  end
  return false
end

-- Notes that a worker of this release is alive, and returns whether the release should be in force.
function releases.attend(app, digest, grace, starting)
  local release, rank = releases.find(app, digest)
  if not release then
    if #app.releases >= MAX_RELEASES then table.remove(app.releases, 1) end
    release, rank = { digest = digest, seen = now }, #app.releases + 1
    app.releases[rank] = release
  end
  for _, known in ipairs(app.releases) do -- in case the clock has gone back
    known.seen, known.steady = math.min(known.seen, now), known.steady and math.min(known.steady, now + SILENT_MS)
  end
  -- After an outage every release has been silent, and the newer ones need time to be heard again.
  if release.seen < now - SILENT_MS and not starting then release.steady = now + SILENT_MS end
  release.seen = now
  for newer = rank + 1, #app.releases do
    if app.releases[newer].seen > now - grace or now < (release.steady or 0) then return false end
  end
  return true
end

-- The app that a starting worker belongs to. Unless it was `named`, two apps may share a module's name,
-- so it must also share more than half of the tasks of whichever of the two has fewer.
function releases.identify(module, named, tasks, digest)
  local key, mine = context.prefix .. KEY.schedules .. ":tasks:" .. module, {}
  local best, most = named and module or nil, -1
  for _, task in ipairs(tasks) do mine[task] = true end
  local others = named and {} or redis.call("HGETALL", key)
  for i = 1, #others, 2 do
    local id, theirs, shared = others[i], cjson.decode(others[i + 1]), 0
    if releases.find(releases.app(id), digest) then return releases.app(id) end
    for _, task in ipairs(theirs) do shared = shared + (mine[task] and 1 or 0) end
    if shared > most and 2 * shared > math.min(#tasks, #theirs) then best, most = id, shared end
  end
  best = best or module .. "#" .. calls.int(#others / 2 + 1)
  if not named then redis.call("HSET", key, best, cjson.encode(tasks)) end
  return releases.app(best) or { id = best, releases = {}, names = {}, deleted = {} }
end

return releases
