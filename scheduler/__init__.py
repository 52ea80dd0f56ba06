"""Streams, the task table that they fill, and the timeline that runs it."""
