-- How a job is laid out in Redis. Changing anything here changes the stored format.
local byte, sub = string.byte, string.sub

local layout = {
  -- id, queue, task, state, lease, extras (JSON, or empty), priority, retries, size (of all its
  -- bodies), created, due, started, finished, claim, returned (1 if it has a result)
  RECORD = "<ssssssi2I2I4I6I6I6I6I6B",
  -- A rank orders a lane: the priority picks a band of this width, and the sequence number a place in it.
  BAND = 2 ^ 43,
  -- What a job has when neither it nor its task names a timeout.
  TIMEOUT = 300000,
}

-- The hash that maps this id to its sequence number. A producer's generated ids share their last
-- digits in short runs, so a batch lands in few hashes.
function layout.directory(id)
  if #id == 36 and byte(id, 15) == 55 then return "ids:" .. sub(id, -4) end
  return "ids:" .. sub(redis.sha1hex(id), 1, 3)
end

return layout
