"""One small file a command: each parses and prints."""
