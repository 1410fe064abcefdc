"""Finds the code that a function needs on a worker, and writes it down for `warmfleet.runtime.definitions`.

`capture` follows the function to everything that it uses. The other modules answer its questions: `uses` which names a
statement reads, `source_files` where a definition stands, `variables` how a name got its value, `objects` what kind of
value that is, and `bundle` which modules are the user's own.
"""
