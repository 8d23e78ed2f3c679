"""Other libraries behind our contracts, to time and judge beside the engine."""
