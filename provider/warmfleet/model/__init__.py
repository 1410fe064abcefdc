"""The data that all other packages share: specs, statuses, records, API messages and errors."""
