"""Supervised jobs and their reports."""
