"""Calls on torch tensors."""
