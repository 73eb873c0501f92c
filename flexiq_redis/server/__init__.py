"""`flexiq-redis serve`: the operations of `flexiq_redis.api` over HTTP, behind tokens. `app` puts it together."""
