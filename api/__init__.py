"""Run, check, time and break collective-communication executors without an accelerator."""
