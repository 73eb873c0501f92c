"""A small Django project, which is its own only app."""
