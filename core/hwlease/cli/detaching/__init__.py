"""Detaching a launcher from its terminal, which `run`, `batch` and `reserve` share.

The command that the user typed is the *submitter*. It forks the launcher, and exits once the job has
been accepted, which means that it is waiting or has started.
"""
