"""Other libraries' arrays and compilers. Each module is imported only once its library is in use."""
