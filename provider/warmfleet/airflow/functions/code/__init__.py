"""Finds the code that a function needs on a worker, and writes it down for `warmfleet.runtime.definitions`.

Three modules follow the function to everything that it uses, and fill a `graph`: `capture` describes values,
`definitions` functions and classes, and `names` the variables that those use.

The other modules answer their questions: `uses` which names a statement reads, `source_files` where a definition
stands, `variables` how a name got its value, `objects` what kind of value that is, and `bundle` which modules are the
user's own.
"""
