"""From a problem to its solution. `planner` chooses among the routes."""
