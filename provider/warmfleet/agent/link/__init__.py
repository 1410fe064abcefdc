"""The link to the controller: the connection, the reports and orders that cross it, and the logs that wait for it."""
