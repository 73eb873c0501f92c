"""Tasks that are enqueued by the clock."""
