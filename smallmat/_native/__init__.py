"""Repeating a call without Python: the native entry, the structs that it reads, and its plans."""
