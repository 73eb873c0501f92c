-- flags: allow-oom
-- Mints or revokes a token. Only the hash of its secret ever reaches Redis.
--
-- In:  id; to mint, token (name, grants, digest), lifetime (ms) and perhaps minter (a token's id).
-- Out: token, now.
local KEY = require("runtime/key_names")
local context = require("runtime/context")

local request, key, now = context.request, context.prefix .. KEY.tokens, context.now
local DAY = 86400000

local function find(id)
  local stored = redis.call("HGET", key, id)
  return stored and cjson.decode(stored)
end

local function mint()
  local token = request.token
  token.id, token.minter, token.created, token.expires = request.id, request.minter, now, now + request.lifetime
  if request.minter then
    local minter = find(request.minter)
    if not minter or minter.revoked or minter.expires <= now then
      context.refuse("UNAUTHENTICATED", "no usable credential was presented")
    elseif minter.expires < token.expires then
      context.refuse("INVALID_REQUEST", string.format(
        "expire_days %d would outlive this credential, which expires at %s; a minted token must expire by then"
          .. " — ask for at most %d days",
        request.lifetime / DAY, request.minter_expires, math.floor((minter.expires - now) / DAY)))
    end
  end
  return token
end

local function revoke()
  local token = find(request.id)
  if not token then context.refuse("TOKEN_NOT_FOUND", "token not found: " .. request.id) end
  if token.revoked then request.audit = nil end
  token.revoked = token.revoked or now
  return token
end

return require("runtime/idempotency")(function()
  local token = request.token and mint() or revoke()
  redis.call("HSET", key, request.id, cjson.encode(token))
  return { token = token, now = now }
end)
