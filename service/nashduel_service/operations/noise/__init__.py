"""What noise alone would do to data of the same design: the parts of the misfit test."""
