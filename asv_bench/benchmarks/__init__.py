"""The table of cases, and the asv suite that reads it. asv imports this folder as a top-level package."""
