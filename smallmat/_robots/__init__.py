"""Robots that are read from URDF: the reader, and the class whose methods make a kernel for each robot."""
