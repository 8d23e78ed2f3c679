"""A model as its authors meant it: its files, its weights, its float64 run and its baselines."""
