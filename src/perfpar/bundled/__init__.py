"""Which engine functions and peers each suite judges by default."""
