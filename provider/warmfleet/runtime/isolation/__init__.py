"""Keeps one call from spoiling the next in a resident process.

What the loaders do to the process lasts, and so does what a module does while it is first imported. Everything else is
undone when the call ends. If something cannot be undone, the agent is told to replace the process.

    boundary                              runs a call, watches its imports, and cleans up after it
    baseline                              the values that the settings go back to
    settings, environment, logs, streams  the parts of the process that can be read and written back
    threads, event_loop, process_pools    what a call may leave running
    ownership                             whether the running code is a call's
"""
