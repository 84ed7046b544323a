"""Drop-in replacements for the functions of other libraries: `pytorch3d`, `roma` and `kornia`. They need torch."""
