-- Writes out what a script changed in memory.
local context = require("runtime/context")

local commit = {}

local function run(names)
  for _, name in ipairs(names) do
    local writer = context.writers[name]
    if writer then writer() end
  end
end

-- Brings the indexes up to date, so that the same script can read them.
function commit.indexes()
  run({ "work", "batch", "timers", "groups", "keys", "lanes" })
end

function commit.all()
  commit.indexes()
  if context.request.audit then require("runtime/audit").record(context.request.audit) end
  run({ "records", "counts", "metrics", "batch", "events", "wake" })
  context.save()
end

return commit
