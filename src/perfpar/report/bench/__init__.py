"""Ranked implementations: their table, their charts, and the page of `bench --output`."""
