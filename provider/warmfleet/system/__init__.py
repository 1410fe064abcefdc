"""Operating-system helpers that the agent shares with the client, the controller and the backends.

The agent's bundle carries this package, so it may use only the standard library of Python 3.9. That is why it reads
/proc itself, where other packages would use psutil.
"""
