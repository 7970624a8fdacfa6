"""`Fit`, and everything that is derived from one on demand."""
