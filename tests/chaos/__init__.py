"""Runs jobs through crashes, a full Redis and failovers, and audits the outcome from a ledger outside Redis."""
