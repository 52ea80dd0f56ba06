"""sweep: targets timed over a range of sizes."""
