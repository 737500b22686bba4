"""The mathematics of both papers, on arrays. No torch and no I/O."""
