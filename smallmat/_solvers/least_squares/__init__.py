"""Non-linear least squares in three parts: linearising, the linear solve, and the loop that accepts steps."""
