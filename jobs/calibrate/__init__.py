"""calibrate: a topology fitted to measurements."""
