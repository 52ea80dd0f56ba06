"""stress: one target under many seeds and faults."""
