-- flags: allow-oom
-- Answers with the bodies that this ticket first came with. A change by filter keeps what it read this
-- way, so that a resend works on the same jobs.
return require("runtime/idempotency")(function()
  return nil, { unpack(ARGV, 4) }
end)
