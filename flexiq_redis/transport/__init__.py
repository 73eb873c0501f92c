"""Runs operations against Redis, blocking or on an event loop."""
