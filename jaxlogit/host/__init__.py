"""The boundary between what users hold and compiled code: reading input, padding it, and choosing a precision."""
