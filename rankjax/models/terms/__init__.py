"""The terms of the mean utility, a file for each."""
