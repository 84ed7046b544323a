"""Tracing torch code. torch runs its own Python, and we follow the operators that reach its dispatcher."""
