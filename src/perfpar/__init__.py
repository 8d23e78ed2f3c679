"""Is this commit, on this device, faster, and is it still right?"""
