"""The GPU back end: graphs become Triton kernels, launched on torch's current stream."""
