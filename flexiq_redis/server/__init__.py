"""`flexiq-redis serve`: the HTTP API, the dashboard and the delivery of webhooks."""
