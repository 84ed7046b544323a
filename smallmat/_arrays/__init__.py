"""The array back end: a computation as the ordinary operations of torch or JAX, for wherever no kernel can run.

The arithmetic is all elementwise, so neither autocast nor TF32 can round a pose.
"""
