"""Devices, timing and the bridge to asv."""
