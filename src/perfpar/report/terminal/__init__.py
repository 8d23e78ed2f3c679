"""Lines and tables for Rich to print."""
