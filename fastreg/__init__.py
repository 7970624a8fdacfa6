"""Fast linear and logistic regression."""
