"""`make gpu`: every CUDA path, on a GPU that may be borrowed for a few minutes."""
