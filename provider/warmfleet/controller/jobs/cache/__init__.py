"""Reuse the results of work that has succeeded before."""
