"""What every higher layer shares: families, options, statuses, solutions and threads."""
