"""The maths, each formula once, on single records of traced scalars."""
