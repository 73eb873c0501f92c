"""Event streams. All of a server's streams share one reader of Redis, one rendering, and a part of its time."""
