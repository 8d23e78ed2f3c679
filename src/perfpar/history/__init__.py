"""asv results in, pandas tables out."""
