"""How commands reach the operations of `flexiq_redis.api`: directly, or through a server."""
