"""The store: the locks and files that all users share. Only this package knows their format."""
