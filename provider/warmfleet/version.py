"""The release. It has a module of its own because the package's `__init__` stands above everything that it exports."""

__version__ = "0.2.0"
