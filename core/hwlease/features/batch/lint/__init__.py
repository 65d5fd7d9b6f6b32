"""Checks that find the lines of a batch file that would run wrongly."""
