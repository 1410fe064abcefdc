"""Turns the arguments and results of functions into JSON and files, and back. Both ends of a call use this package.

`nodes` describes the format. Nothing is pickled: decoding builds only the types that these modules list, and instances
of dataclasses, enums, named tuples and pydantic models that the process has already loaded.
"""

from .decoding import Decoder, decode
from .encoding import Encoder, encode
from .errors import DecodingError, EncodingError, MissingCodeError
from .nodes import Encoded, classes_in, references_in

__all__ = [
    "Decoder",
    "DecodingError",
    "Encoded",
    "Encoder",
    "EncodingError",
    "MissingCodeError",
    "classes_in",
    "decode",
    "encode",
    "references_in",
]
