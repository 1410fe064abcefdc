"""Running a service's server and probing its readiness."""
