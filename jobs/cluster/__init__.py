"""The open cluster: hand-made streams, awaited collectives, and loaded operations."""
