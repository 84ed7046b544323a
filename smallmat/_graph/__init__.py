"""Formulas as expression graphs: tracing, derivatives and rewriting. Imports only NumPy."""
