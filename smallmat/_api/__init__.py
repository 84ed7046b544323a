"""The built-in functions: for each, the shapes that it takes, its signature and its docstring."""
