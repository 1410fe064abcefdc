"""How large a spec may be. `docs/spec.md` lists these."""

from warmfleet.model.limits import KIB, MIB

MAX_FILE_BYTES = MIB
MAX_DEPTH = 50
# These two count a spec with its aliases, variables and resource alternatives written out.
MAX_VALUES = 100_000
MAX_CHARACTERS = 4 * MIB
MAX_ALTERNATIVES = 1000
# Each is searched for in all the text of the spec and of its logs.
MAX_SECRETS = 256
# Linux starts no process that has a longer NAME=value.
MAX_VARIABLE_BYTES = 128 * KIB - 1

TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep. Flatten it, or move the data to a file in the workdir."
TOO_LARGE = (
    f"makes the spec larger than {MAX_VALUES:,} values or {MAX_CHARACTERS // MIB} MiB of text, counting what aliases,"
    " variables and alternatives stand for. Move the data to a file in the workdir."
)
