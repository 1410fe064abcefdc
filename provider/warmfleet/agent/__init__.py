"""The program in every replica. It needs only the standard library of Python 3.9, and imports nothing else of ours."""
