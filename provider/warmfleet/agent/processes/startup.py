"""Give a script the shell that SkyPilot would: `~/.bashrc` has been read, and `conda activate` works.

Reading an image's `~/.bashrc` can take half a second, so bash is given a startup file only if the replica has changed
`~/.bashrc`, or if the script names conda or that file. Any other script pays for one `stat`.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping

_WANTS_BASHRC = re.compile(r"\b(?:conda|mamba|micromamba)\b|\.bashrc\b")
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

# `conda activate` needs conda's own shell function. This one loads it on first use, and exports it to nested scripts.
_CONDA_FUNCTION = """() {
  local program=${CONDA_EXE:-conda} hook options=$-
  program=$(type -P "$program") || { command conda "$@"; return; }
  hook=${program%/*/*}/etc/profile.d/conda.sh
  [ -f "$hook" ] || hook=$("$program" info --base)/etc/profile.d/conda.sh
  [ -f "$hook" ] || { "$program" "$@"; return; }
  unset -f conda
  set -a
  . "$hook"
  [[ $options == *a* ]] || set +a
  conda "$@"
}"""

# SkyPilot runs `bash -i`, which ignores SIGTERM and keeps a history. We keep bash as it is, and instead get past the
# line with which a distribution's ~/.bashrc returns early in a shell that is not interactive.
_READ_BASHRC = """
IFS= read -r -d '' _warmfleet_text < ~/.bashrc || :
_warmfleet_text=${_warmfleet_text//'case $- in'/case i in}
_warmfleet_text=${_warmfleet_text//'[[ $- '/[[ i }
PS1=${PS1:-'$ '}
eval "$_warmfleet_text"
"""

_STARTUP = """
_warmfleet_start=$PWD
# The spec's variables win over those of ~/.bashrc, as SkyPilot exports them after it.
_warmfleet_kept=()
for _warmfleet_name in $WARMFLEET_KEPT; do _warmfleet_kept+=("$_warmfleet_name=${{!_warmfleet_name}}"); done
unset WARMFLEET_KEPT
shopt -s expand_aliases
if [ -f ~/.bashrc ]; then
  . {read_bashrc}
  if [[ $_warmfleet_text == *'case i in'* || $_warmfleet_text == *'[[ i '* ]]; then
    # A script that adds to ~/.bashrc and then reads it must get past that line too.
    _warmfleet_file() {{ [ "$1" -ef ~/.bashrc ] && _warmfleet_name={read_bashrc} || _warmfleet_name=$1; }}
    if [ -n "${{WARMFLEET_REREADS-}}" ]; then
      source() {{ _warmfleet_file "$1"; builtin source "$_warmfleet_name" "${{@:2}}"; }}
      .() {{ source "$@"; }}
    fi
  fi
fi
if type -P "${{CONDA_EXE:-conda}}" > /dev/null; then
  function conda {conda}
  export -f conda
fi
export "${{_warmfleet_kept[@]}}" 2> /dev/null || :
if [ -n "${{WARMFLEET_ENVIRONMENT-}}" ]; then
  # So does the environment of its requirements, over one that ~/.bashrc has activated.
  export VIRTUAL_ENV=$WARMFLEET_ENVIRONMENT PATH=$WARMFLEET_ENVIRONMENT/bin:$PATH
fi
builtin cd "$_warmfleet_start"
unset WARMFLEET_REREADS _warmfleet_kept _warmfleet_start _warmfleet_text
"""


class ShellStartup:
    """Decides what bash runs before a script, and hands that to it through `BASH_ENV`."""

    def __init__(self, folder: str, home: str) -> None:
        self._folder = folder
        self._bashrc_at_first = _fingerprint(home)
        self._inherited = dict(os.environ)
        self._has_conda: dict[str, bool] = {}  # by PATH

    def bashrc_changed(self, env: Mapping[str, str]) -> bool:
        return _fingerprint(env.get("HOME", "")) not in (None, self._bashrc_at_first)

    def note_setup(self) -> None:
        """Look for conda again, since a setup may have installed it."""
        self._has_conda.clear()

    def variables(self, script: str, env: Mapping[str, str], prelude: str = "") -> Mapping[str, str]:
        """Return `env` with what makes bash prepare for this script. Last of all, bash runs the code in `prelude`."""
        if _WANTS_BASHRC.search(script) or self.bashrc_changed(env):
            startup = _STARTUP.format(read_bashrc=self._file("bashrc.sh", _READ_BASHRC), conda=_CONDA_FUNCTION)
            prelude = f". {self._file('startup.sh', startup)}\n{prelude}"
            rereads = "1" if ".bashrc" in script else ""
            env = {**env, "WARMFLEET_KEPT": " ".join(self._names_to_keep(env)), "WARMFLEET_REREADS": rereads}
        elif self._finds_conda(env.get("PATH", "")):
            env = {**env, "BASH_FUNC_conda%%": _CONDA_FUNCTION}  # for a script that this one starts
        if not prelude:
            return env
        own = shlex.quote(env["BASH_ENV"]) if env.get("BASH_ENV") else None
        restore = f"BASH_ENV={own}; . {own}" if own else "unset BASH_ENV"
        self._file("prelude.sh", 'eval "$WARMFLEET_PRELUDE"\n')
        return {
            **env,
            # Bash expands this value, so the path itself could not stand here.
            "BASH_ENV": "$WARMFLEET_PRELUDE_FILE",
            "WARMFLEET_PRELUDE_FILE": os.path.join(self._folder, "prelude.sh"),
            "WARMFLEET_PRELUDE": f"unset WARMFLEET_PRELUDE WARMFLEET_PRELUDE_FILE\n{restore}\n{prelude}",
        }

    def _names_to_keep(self, env: Mapping[str, str]) -> list[str]:
        """Return the variables that the spec or the agent has set, except those that ~/.bashrc is there to extend."""
        given = (name for name, value in env.items() if self._inherited.get(name) != value)
        names = {"HOME", *given, *({"CUDA_VISIBLE_DEVICES"} & env.keys())} - {"VIRTUAL_ENV", "BASH_ENV"}
        return [name for name in names if _SHELL_NAME.fullmatch(name) and not name.endswith("PATH")]

    def _finds_conda(self, path: str) -> bool:
        if path not in self._has_conda:
            self._has_conda[path] = any(os.path.isfile(os.path.join(each, "conda")) for each in path.split(os.pathsep))
        return self._has_conda[path]

    def _file(self, name: str, text: str) -> str:
        """Write a file unless it is there, and return its path, quoted for bash."""
        path = os.path.join(self._folder, name)
        if not os.path.exists(path):
            os.makedirs(self._folder, exist_ok=True)
            with open(f"{path}.new", "wb") as file:
                file.write(os.fsencode(text))
            os.replace(f"{path}.new", path)
        return shlex.quote(path)


def _fingerprint(home: str) -> tuple[int, int, int] | None:
    try:
        found = os.stat(f"{home}/.bashrc")
    except (OSError, ValueError):
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns
