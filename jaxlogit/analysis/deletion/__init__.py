"""What deleting rows does to a fit."""
