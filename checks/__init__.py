"""Judges of an execution. They read the task table and the timeline, and change neither."""
