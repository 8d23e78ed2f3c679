"""What `perfpar init` and `perfpar demo` write."""
