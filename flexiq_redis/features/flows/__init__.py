"""Chains, groups and chords."""
