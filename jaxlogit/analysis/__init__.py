"""The public functions that fit an estimator and study the fit, with the classes of their results.

A public function works in two parts. On the host, which means in plain Python and NumPy, it checks its arguments and
reports failures. The arithmetic is in a kernel, usually in the same file. A kernel is a JAX function that
`host.boundary.run` compiles and calls. Compiled code cannot raise for bad data, so a kernel returns a status code with
its result. Outside JAX transformations, `failures` turns a failed status into an error.
"""
