"""Integrations with other libraries. Each is imported only by those who use it."""
