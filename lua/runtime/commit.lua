-- Writes out what a script changed in memory. A module that has something to write hands in its writer.
local context = require("runtime/context")

local indexes, finals = {}, { nil, nil, nil, nil, nil, nil, nil, nil }

local commit = {}

-- For an index that the same script may go on to read. A writer may cause others to be handed in.
function commit.index(writer)
  if not indexes[writer] then indexes[writer], indexes[#indexes + 1] = true, writer end
end

function commit.last(writer)
  local n = 1
  while finals[n] and finals[n] ~= writer do n = n + 1 end
  finals[n] = writer
end

function commit.indexes()
  while indexes[1] do
    local writer = table.remove(indexes, 1)
    indexes[writer] = nil
    writer()
  end
end

-- `compatible` says that an older release can read all that was written, so the format is left as it is.
function commit.all(compatible)
  commit.indexes()
  if context.request.audit then require("runtime/audit").record(context.request.audit) end
  local n = 1
  while finals[n] do
    local writer = finals[n]
    finals[n], n = true, n + 1
    writer()
  end
  if not (compatible and context.outdated) then context.save() end
end

return commit
