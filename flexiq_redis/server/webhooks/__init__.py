"""Sends jobs to registered HTTP endpoints. docs/webhooks.md defines the protocol."""

from flexiq_redis.server.webhooks.callbacks import routes
from flexiq_redis.server.webhooks.dispatch import deliver

__all__ = ["deliver", "routes"]
