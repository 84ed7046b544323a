"""The CPU back end: graphs become LLVM vector kernels, which are cached on disk and split over threads."""
