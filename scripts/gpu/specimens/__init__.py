"""Right and wrong code for `make gpu` to judge."""
