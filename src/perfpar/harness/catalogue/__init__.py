"""The usual operations of an engine, as references with inputs, for any suite of kernels."""
