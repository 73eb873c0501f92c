"""Runs jobs through crashes, and audits the outcome from a ledger outside Redis."""
