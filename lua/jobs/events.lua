-- Gathers a script's transitions into one message a queue, and tells those who watch a single job.
local context = require("runtime/context")

local prefix = context.prefix
local now = context.int(context.now)
local messages, inboxes = {}, {}

local events = {}

-- The news of a completion carries a small result, which saves its waiter a call.
local function tell_watchers(job, heading, ended)
  local watchers = prefix .. "watchers:" .. job.seq
  local message = "0\n" .. job.queue .. "\t" .. now .. "\n" .. heading .. "\n" .. job.id
  if job.result then message = message .. "\0" .. job.result end
  for _, inbox in ipairs(redis.call("SMEMBERS", watchers)) do inboxes[#inboxes + 1] = { inbox, message } end
  if ended then
    redis.call("DEL", watchers)
    job.x.watched = nil
  end
end

local function begin(queue)
  messages[queue] = { queue .. "\t" .. now, n = 1 }
  return messages[queue]
end

-- For jobs that have had no retry and that nobody watches.
function events.add_plain(queue, task, type, state, ids)
  local lines = messages[queue] or begin(queue)
  lines.n, lines.type = lines.n + 1, nil
  lines[lines.n] = "\t" .. task .. "\t" .. type .. "\t" .. state .. "\t0\t\n" .. table.concat(ids, "\n")
end

function events.add(job, type, detail)
  local lines = messages[job.queue] or begin(job.queue)
  local n, state = lines.n + 1, job.state
  if lines.task ~= job.task or lines.type ~= type or lines.state ~= state or lines.retries ~= job.retries
    or lines.detail ~= detail then
    lines.task, lines.type, lines.state, lines.retries, lines.detail = job.task, type, state, job.retries, detail
    local attempt = job.retries == 0 and "0" or job.retries
    lines.heading = "\t" .. job.task .. "\t" .. type .. "\t" .. state .. "\t" .. attempt .. "\t" .. (detail or "")
    lines[n] = lines.heading
    n = n + 1
  end
  lines[n], lines.n = job.id, n
  if job.x and job.x.watched then tell_watchers(job, lines.heading, job.finished > 0 or type == "deleted") end
end

function context.writers.events()
  for queue, lines in pairs(messages) do require("jobs/publish")(queue, table.concat(lines, "\n")) end
  for _, told in ipairs(inboxes) do
    redis.pcall("SPUBLISH", prefix .. ARGV[1] .. ":inbox:" .. told[1], told[2])
  end
end

return events
