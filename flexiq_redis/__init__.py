"""A low-latency task queue for Python on Redis."""
