"""Durable state machines, written in YAML, whose steps are jobs."""
