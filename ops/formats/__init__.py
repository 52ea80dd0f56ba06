"""Programs as files: import and export."""
