"""Runs jobs: a supervisor, and the child processes that hold task code."""
