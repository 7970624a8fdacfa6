"""The passes over a model's rows, and the unpenalised solvers."""
