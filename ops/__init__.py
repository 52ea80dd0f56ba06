"""What executors are written with, and the executors that ship with Rankloom."""
