"""A GPU without the hardware: Triton's real compiler and launcher, a stand-in CUDA driver, and an executor of PTX.

It shows that compiled kernels give the right values, within bounds and aligned. It hides ptxas, races and time,
and it has one device, one context and no graph capture.
The driver replaces the real one for good, so it needs a process of its own, with its own `TRITON_CACHE_DIR`.
"""
