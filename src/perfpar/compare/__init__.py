"""Two sides in, one Comparison out: stored, paired, bisected, ranked, or saved outputs."""
