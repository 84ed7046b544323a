"""JAX arrays and tracers. Imported when the first of them arrives."""
