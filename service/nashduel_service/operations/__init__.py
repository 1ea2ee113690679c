"""One module an operation: its options, its result, and the kernels that it calls."""
