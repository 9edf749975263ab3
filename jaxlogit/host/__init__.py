"""Python code that runs between the user's call and the compiled program.

- `inputs`, `cells` and `labels` turn data frames, lists and class labels into arrays of numbers.
- `padding` rounds the shapes of those arrays up, so that similar data share a program.
- `boundary` chooses the precision, and compiles and calls the program, with help from `programs` and `sharding`.
- `stored_jit`, `program_keys` and `program_store` keep compiled programs on disk, for later processes.
- `user_functions`, `function_traces`, `traced_form` and `user_classes` keep a compiled program from using outdated
  values of the variables that a user's code reads.
- `warning` issues warnings that point to the user's line, and `notice` says when a wait is a compilation.
"""
