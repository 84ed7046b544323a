"""What makes one function from another, as `jacobian` and `summed` do, and `take`."""
