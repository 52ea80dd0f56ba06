"""diff: whether two targets are the same algorithm."""
