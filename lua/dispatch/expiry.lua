-- Jobs with `extras.expires_at` are cancelled if they are still waiting then.
local KEY = require("runtime/key_names")
local calls = require("runtime/calls")
local context = require("runtime/context")
local records = require("jobs/records")

local key = context.prefix .. KEY.expiry
local WAITING = { ready = true, scheduled = true, retry = true, blocked = true, aggregating = true }

local expiry = {}

function expiry.moved(jobs, from, to)
  if WAITING[from] == WAITING[to] then return end
  if WAITING[from] then return calls.many("ZREM", key, records.seqs(jobs)) end
  local entries, at, score = {}, nil, nil
  for i = 1, #jobs do
    if jobs[i].extras.expires_at ~= at then
      at = jobs[i].extras.expires_at
      score = calls.int(at)
      context.remind(at)
    end
    entries[2 * i - 1], entries[2 * i] = score, jobs[i].seq
  end
  calls.many("ZADD", key, entries)
end

function expiry.cancel(jobs, taken)
  require("jobs/transitions").abandon(jobs, "cancelled", "expired before it could start", taken)
end

function expiry.sweep()
  expiry.cancel(records.load(calls.due(key, context.STEP)))
  local _, at = calls.first(key)
  if at then context.remind(at) end
end

return expiry
