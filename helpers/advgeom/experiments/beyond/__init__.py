"""The experiments on our own detector, which are in neither paper."""
