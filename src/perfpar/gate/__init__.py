"""Measuring two commits against each other, and searching for the one at fault."""
