"""Many related models: rolling windows, scans, and the bootstrap."""
