"""Words, tables and charts for every output. It decides nothing."""
