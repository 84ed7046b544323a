"""What every layer shares. Imports only NumPy."""
