"""Measures flexiq-redis beside other queues on one private Redis. See README.md in this folder."""
