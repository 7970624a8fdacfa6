"""The public functions: each checks its options, builds a problem, has it solved, and reports."""
