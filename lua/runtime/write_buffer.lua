-- Gathers scattered writes to one key into one command, for a writer that flushes before it reads.
local many = require("runtime/calls").many

local buffers = {}

local write_buffer = {}

-- The list of arguments that is waiting for this command and key.
function write_buffer.of(command, key)
  local name = command .. key
  local buffer = buffers[name]
  if not buffer then
    buffer = { command = command, key = key }
    buffers[name] = buffer
  end
  return buffer
end

-- No two commands for one key may name the same member, as their order is not kept.
function write_buffer.flush()
  for _, buffer in pairs(buffers) do many(buffer.command, buffer.key, buffer) end
  buffers = {}
end

return write_buffer
