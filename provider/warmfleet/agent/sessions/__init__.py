"""Commands and shells that a caller runs beside the work, as `warmfleet.model.sessions` describes."""
