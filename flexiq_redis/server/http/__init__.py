"""The HTTP door to the operations of `flexiq_redis.api`. `app` puts it together."""
