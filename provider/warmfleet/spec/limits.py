"""The limits on the size of a spec, and the messages for exceeding them. The manual lists these limits."""

from warmfleet.model.limits import KIB, MIB
from warmfleet.model.limits import MAX_ALTERNATIVES as MAX_ALTERNATIVES

MAX_FILE_BYTES = MIB
MAX_DEPTH = 50
# The next two limits apply to a spec with its aliases, variables and resource alternatives expanded.
MAX_VALUES = 100_000
MAX_CHARACTERS = 4 * MIB
# Masking searches all the text of the spec and of its logs for each secret.
MAX_SECRETS = 256
# Linux refuses to start a process that has a longer NAME=value in its environment.
MAX_VARIABLE_BYTES = 128 * KIB - 1

TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep. Flatten it, or move the data to a file in the workdir."
TOO_LARGE = (
    f"makes the spec larger than {MAX_VALUES:,} values or {MAX_CHARACTERS // MIB} MiB of text, counting what aliases,"
    " variables and alternatives stand for. Move the data to a file in the workdir."
)
