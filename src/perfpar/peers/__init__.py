"""Other people's libraries behind perfpar's contracts."""
