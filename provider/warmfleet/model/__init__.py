"""Statuses, records, API schemas and errors: the words that every other part shares."""
