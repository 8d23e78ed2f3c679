"""Per family: the cases, the reference and the contract."""
