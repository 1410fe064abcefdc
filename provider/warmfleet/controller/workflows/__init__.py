"""What spans jobs and fleets."""
