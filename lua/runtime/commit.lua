-- Writes out what a script changed in memory. A module that has something to write hands in its writer.
local context = require("runtime/context")

local indexes, finals, waiting = {}, {}, {}

local commit = {}

-- For an index that the same script may go on to read. A writer may cause others to be handed in.
function commit.index(writer)
  if not waiting[writer] then waiting[writer], indexes[#indexes + 1] = true, writer end
end

function commit.last(writer)
  if not waiting[writer] then waiting[writer], finals[#finals + 1] = true, writer end
end

local function run(writers)
  while writers[1] do
    local writer = table.remove(writers, 1)
    waiting[writer] = nil
    writer()
  end
end

function commit.indexes()
  run(indexes)
end

-- `compatible` says that an older release can read all that was written, so the format is left as it is.
function commit.all(compatible)
  run(indexes)
  if context.request.audit then require("runtime/audit").record(context.request.audit) end
  run(finals)
  if not (compatible and context.outdated) then context.save() end
end

return commit
