"""The code that runs inside the user's Python, beside their functions.

That Python may have no Warmfleet installed, or another version. The agent therefore copies this package out of its
bundle as `warmfleet_runtime`, and its modules import each other by relative names. They need only the standard library
of Python 3.9, and import a library such as pandas when the user's work calls for it.
"""
