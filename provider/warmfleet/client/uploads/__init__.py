"""Sending local files and the items of a batch to the controller."""
