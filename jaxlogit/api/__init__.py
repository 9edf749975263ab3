"""The host boundary: validation, labels, precision, padding and raising, for every entry point."""
