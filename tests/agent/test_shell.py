"""Scripts get the shell that SkyPilot gives them."""

import pytest

from tests.agent.test_functions import value

# The lines with which the ~/.bashrc of Debian, Ubuntu's root and Arch return early.
GUARDS = ["case $- in\n  *i*) ;;\n  *) return;;\nesac\n", '[ -z "$PS1" ] && return\n', "[[ $- != *i* ]] && return\n"]
# Like conda, a program that cannot activate, and a shell function with a helper that can.
CONDA = {
    "bin/conda": '#!/bin/sh\necho "program: $*"; [ "$1" != activate ]\n',
    "etc/profile.d/conda.sh": (
        '__activate() { export CONDA_DEFAULT_ENV=$1; }\nconda() { if [ "$1" = activate ]; then __activate "$2"; '
        'else command conda "$@"; fi; }\n'
    ),
}


def output(line, run, **fields):
    ending = line.run(run, **fields)
    assert ending.outcome == "succeeded", (ending, line.log(ending.key))
    return line.log(ending.key)


def test_what_setup_adds_to_bashrc_holds_in_scripts_and_functions(start_worker):
    setup = """
    mkdir ~/bin && ln -s "$(python3 -c 'import sys; print(sys.executable)')" ~/bin/python3
    echo 'declare -x COLOUR=teal SIZE=small; PATH=~/bin:$PATH' >> ~/.bashrc
    echo 'alias hi="echo hello"; own() { echo own; }; cd /' >> ~/.bashrc
    """
    worker = start_worker(setup=setup)
    script = 'echo $COLOUR $SIZE $LINENO "$PWD" ${BASH_ENV-none}\nhi\nown\ncommand -v python3'
    expected = f"teal large 1 {worker.workdir} none\nhello\nown\n{worker.home}/bin/python3\n"
    assert output(worker.line, script, envs={"SIZE": "large"}) == expected
    assert output(worker.line, "printenv COLOUR") == "teal\n"
    text = "def work():\n    import os, sys\n    return os.environ['COLOUR'], os.environ['SIZE'], sys.executable"
    assert value(worker.line, text, envs={"SIZE": "large"}) == ["teal", "large", f"{worker.home}/bin/python3"]


@pytest.mark.parametrize("guard", GUARDS)
def test_a_bashrc_for_interactive_shells_is_read_to_its_end(start_worker, guard):
    worker = start_worker()
    (worker.home / ".bashrc").write_text(guard)
    setup = "echo 'export COLOUR=teal' >> ~/.bashrc\nsource ~/.bashrc; echo $COLOUR\n. /dev/stdin <<< 'echo other'"
    log = output(worker.line, "set -u; echo $COLOUR", setup=setup)
    assert log == "[warmfleet] setup begins\nteal\nother\n[warmfleet] setup ends\nteal\n"


def test_an_image_s_own_bashrc_is_read_only_for_a_script_that_may_need_it(start_worker):
    worker = start_worker(wrapper=["sh", "-c", 'echo "echo slow" > ~/.bashrc; exec "$@"', "sh"])
    assert output(worker.line, "echo secondary") == "secondary\n"
    assert output(worker.line, "echo conda") == "slow\nconda\n"


def test_the_spec_s_own_bash_env_is_still_read(worker):
    (worker.home / "own.sh").write_text("echo own\n")
    assert output(worker.line, "bash -c : conda", envs={"BASH_ENV": f"{worker.home}/own.sh"}) == "own\nown\n"


@pytest.mark.parametrize(
    "run",
    ['set -eu; conda activate lab; echo "$CONDA_DEFAULT_ENV"', "bash nested.sh", "conda activate a; bash nested.sh"],
)
def test_conda_activate_works_where_conda_is_installed(worker, make_folder, run):
    base = make_folder(CONDA)
    (base / "bin/conda").chmod(0o755)
    (worker.workdir / "nested.sh").write_text('conda activate lab\necho "$CONDA_DEFAULT_ENV"\n')
    assert output(worker.line, run, envs={"PATH": f"{base}/bin:/usr/bin:/bin"}) == "lab\n"


def test_conda_is_not_found_where_it_is_not_installed(worker):
    assert output(worker.line, "command -v conda || echo none", envs={"PATH": "/usr/bin:/bin"}) == "none\n"


@pytest.mark.parametrize(
    ("setup", "failures"),
    [
        ("true\nsh -c 'exit 3' $POOL_KEY\ntrue", [(2, 3, "sh -c 'exit 3' $POOL_KEY")]),
        ("false pool-secret-value; true", [(1, 1, "false ***; true")]),
        ("false; true", [(1, 1, "false; true")]),
        ("true\nfalse \\\n  --flag\nabsent\ntrue", [(2, 1, "false --flag"), (4, 127, "absent")]),
        ("for n in 1 2; do\n  false\n  true\ndone\ncd / >/dev/null 2>&1", [(2, 1, "false")]),
        ("absent\nfalse", [(1, 127, "absent")]),
        ("set -e\nfalse\ntrue", []),
        ("false || true\nif false; then :; fi\n! true\nfalse && true\ntrue", []),
        ("false\n# not there yet\nif [ $? -ne 0 ]; then :; fi", []),
        ("source <(printf 'false\\ntrue\\n')\ntrue", []),
    ],
)
def test_a_command_that_fails_in_the_middle_of_a_setup_is_warned_of(worker, setup, failures):
    ending = worker.line.run("true", setup=setup)
    expected = [
        f"Line {n} of setup failed with exit code {c}, and the setup went on: {text}" for n, c, text in failures
    ]
    assert list(ending.warnings) == expected
    after_setup = worker.line.log(ending.key).partition("setup ends\n")[2]
    assert after_setup == "".join(f"[warmfleet] Warning: {each}\n" for each in expected)
    assert not any(name.endswith(".failures") for name in worker.job_files())


def test_watching_a_setup_does_not_change_what_it_sees(worker):
    log = output(worker.line, "true", setup='set -x\nfalse | (exit 4)\necho $? "${PIPESTATUS[*]}"')
    assert "\n4 1 4\n" in log
    assert "_warmfleet" not in log


def test_a_replica_reports_the_warnings_of_its_own_setup(start_worker):
    line = start_worker(setup="false\ntrue").line
    assert line.state.warnings == ("Line 1 of setup failed with exit code 1, and the setup went on: false",)
    line.printed(line.state.warnings[0])
