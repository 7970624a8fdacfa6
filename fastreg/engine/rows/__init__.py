"""The caller's rows as tiles, and the state that says how they are packed."""
