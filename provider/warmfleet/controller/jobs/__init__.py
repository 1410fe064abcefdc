"""Jobs, from their submission through the queues to the end of their last attempt."""
