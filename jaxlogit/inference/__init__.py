"""Tests, intervals and measures of fit for one fit to data, on the host. They know nothing of frames."""
