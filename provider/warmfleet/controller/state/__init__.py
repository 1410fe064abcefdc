"""What every part of the controller shares: the entities in memory, their journal, the clock and the events."""
