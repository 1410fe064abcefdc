"""The command that rotates the controller's tokens."""

import secrets
from argparse import Namespace

from warmfleet.cli import terminal
from warmfleet.cli.controller import local_home
from warmfleet.home import write_private
from warmfleet.model.errors import InvalidInputError
from warmfleet.settings import Settings


def rotate(arguments: Namespace) -> None:
    """Run `controller rotate-token`: rewrite a token file, which the controller reads again whenever it changes."""
    home = local_home()
    path, setting = (home.read_only_token, "read_only_token") if arguments.read_only else (home.token, "token")
    configured = getattr(Settings.load(home), setting)
    home.create()
    old = path.read_text().split() if path.exists() else []
    if arguments.drop_old and not old:
        raise InvalidInputError(f"{path} holds no token. Leave --drop-old out to make one.")
    tokens = old[:1] if arguments.drop_old else [secrets.token_hex(24), *(old if arguments.keep_old else [])]
    revoked = len(set(old) - set(tokens))
    if revoked:
        which = "the earlier token" if revoked == 1 else f"{revoked} earlier tokens"
        terminal.confirm(f"Revoke {which} in {path}? Clients on other machines will need the new one.", arguments.yes)
    write_private(path, "".join(f"{token}\n" for token in tokens))

    new = None if arguments.drop_old else tokens[0]
    if arguments.json:
        terminal.print_json({"token": new, "file": str(path), "revoked": revoked, "valid": len(tokens)})
    elif new:
        terminal.say(new)
    terminal.note(f"Tokens in {path}: {len(tokens)} valid, {revoked} revoked.")
    if len(tokens) > 1:
        finish = terminal.command("controller", "rotate-token", *["--read-only"] * arguments.read_only, "--drop-old")
        terminal.note(f"Once every client has the new one: {finish}")
    if configured:
        terminal.warn(f"The token in the setting `{setting}` is still valid. To revoke it, change that and restart.")
