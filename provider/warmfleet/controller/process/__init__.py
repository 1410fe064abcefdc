"""The controller as a process: its socket, its server and its supervisor."""
