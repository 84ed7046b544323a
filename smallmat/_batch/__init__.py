"""A routine applied to whole arrays: which axes go together, and the loops and frame that follow."""
