-- flags: no-writes
-- Asks which commands the caller's ACL rule denies in this namespace. It runs none of them.
--
-- In:  commands.
-- Out: denied.
local key, denied = KEYS[1], {}
local arguments = { key, key, key, key, key }

for _, command in ipairs(cjson.decode(ARGV[3]).commands) do
  -- Later servers insist on a valid number of arguments, and 7.0 must not be given too few.
  for count = #arguments, 0, -1 do
    local valid, allowed = pcall(redis.acl_check_cmd, command, unpack(arguments, 1, count))
    if valid then
      if not allowed then denied[#denied + 1] = command end
      break
    end
  end
end
return cjson.encode({ denied = denied })
