"""What agents and balancers report, the orders that they get, and what happens when they fall silent."""
