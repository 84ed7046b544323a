"""The native entry: one C function, compiled by Numba, that every public function is a call of. It knows no routine.

It looks for a plan that the Python path made for a call like this one, and repeats it. Whatever it has no plan
for, or doubts, goes back to Python untouched. Every address, `PyObject *` included, is an int64 here.
"""
