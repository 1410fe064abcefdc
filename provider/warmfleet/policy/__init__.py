"""Decisions as pure functions: a snapshot and the time go in, actions come out."""
