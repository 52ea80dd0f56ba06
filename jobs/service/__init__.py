"""The service's jobs: requests, admission, the queue, and the worker processes."""
