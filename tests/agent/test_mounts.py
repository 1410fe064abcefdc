import threading

import pytest

from tests.agent.test_functions import source, value
from tests.support.waiting import wait_until


def output(line, script, **fields):
    ending = line.run(script, **fields)
    assert ending.outcome == "succeeded", (ending, line.log(ending.key))
    return line.log(ending.key).split()


def test_a_replica_gets_its_files_and_then_runs_setup_once(start_worker, peer, make_folder, tmp_path):
    data = make_folder({"one": "1 ", "deep/two": "2 "})
    mounts = {
        "~/all": peer.share(data),
        "part/of": peer.share(data, "deep"),
        f"{tmp_path}/absolute/file": peer.share(data, "deep/two"),
    }
    setup = "cat main ~/all/one >> ~/setups"
    agent = start_worker(workdir=peer.share(make_folder({"main": "0 "})), file_mounts=mounts, setup=setup)
    script = f"cat ~/sky_workdir/main part/of/two {tmp_path}/absolute/file ~/setups"
    assert output(agent.line, script) == output(agent.line, script) == ["0", "2", "2", "0", "1"]
    assert len(peer.downloads) == 2


def test_a_mount_that_cannot_be_had_fails_the_replica_by_name(start_agent, peer, make_folder):
    state = start_agent(file_mounts={"~/x": peer.share(make_folder({"here": ""}), "gone")}).line.phase("failed")
    assert state.failure == "setup"
    assert all(word in state.reason for word in ("/x", "'gone'", "here"))


def test_a_missing_or_damaged_archive_fails_only_the_job(worker):
    assert "404: No such file." in worker.line.run("true", workdir={"digest": "0" * 64}).reason
    worker.peer.files["1" * 64] = b"other bytes"
    ending = worker.line.run("true", workdir={"digest": "1" * 64})
    assert ending.outcome == "error"
    assert "damaged" in ending.reason


def test_a_job_s_workdir_is_private_fresh_and_fetched_once(start_worker, peer, make_folder):
    agent = start_worker(workdir=peer.share(make_folder({"main": "pool "})))
    own = peer.share(make_folder({"main": "job "}))
    for _ in range(2):
        assert output(agent.line, "cat main ~/sky_workdir/main; echo changed > main", workdir=own) == ["job", "job"]
    assert peer.downloads.count(own["digest"]) == 1
    assert output(agent.line, "cat ~/sky_workdir/main") == ["pool"]
    wait_until(lambda: not agent.job_files() and not list(agent.home.glob(".warmfleet-homes/*/sky_workdir")))


def test_jobs_that_share_a_worker_each_find_their_own_workdir_in_the_home(worker, make_folder, tmp_path):
    line, keys = worker.line, {}
    script = f"echo up; until [ -e {tmp_path}/go ]; do sleep 0.02; done; find ~/sky_workdir -name '*.txt' | xargs cat"
    for name in ("first", "second"):
        files = {"who.txt": name, "run.sh": f"mkdir ~/made; touch ~/made/{name}; {script}"}
        keys[name] = line.start("bash run.sh", workdir=worker.peer.share(make_folder(files)))
        line.printed("up", keys[name])
    (tmp_path / "go").touch()
    for name, key in keys.items():
        line.ending(key)
        assert line.log(key).split() == ["up", name]
    assert output(line, "ls ~/made; rm -r ~/made") == ["first", "second"]


def test_what_such_a_job_does_to_the_home_lasts(start_worker, peer, make_folder):
    line = start_worker(setup="cd; mkdir kept gone old new; echo old > old/a; echo new > new/a; echo 1 > edited").line
    own = peer.share(make_folder({"main": ""}))
    script = (
        "cd ~/sky_workdir; cat data; cd; touch kept/a; rm -r gone; mv old older; mv new old; sed -i s/1/2/ edited; "
        "mkdir tool; echo found > tool/a; echo $HOME/tool/a > path"
    )
    mounts = {"~/sky_workdir/data": peer.share(make_folder({"data": "mounted"}), "data")}
    assert output(line, script, workdir=own, file_mounts=mounts) == ["mounted"]
    assert output(line, "cd; cat old/a older/a edited $(cat path); ls kept") == ["new", "old", "2", "found", "a"]
    assert output(line, "ls ~") == ["edited", "kept", "old", "older", "path", "sky_workdir", "tool"]


def test_a_job_that_never_names_that_path_has_the_worker_s_home(worker, make_folder):
    assert output(worker.line, "echo $HOME", workdir=worker.peer.share(make_folder({"main": ""}))) == [str(worker.home)]


@pytest.mark.parametrize("target", ["tool.sh", "~/tool.sh"])
def test_a_mounted_script_finds_the_job_s_workdir_in_the_home(worker, make_folder, target):
    own = worker.peer.share(make_folder({"main": f"own:{target}"}))
    output(worker.line, "true", workdir=own)
    mounts = {target: worker.peer.share(make_folder({"tool.sh": "cat ~/sky_workdir/main"}), "tool.sh")}
    assert output(worker.line, f"bash {target}", workdir=own, file_mounts=mounts) == [f"own:{target}"]


def test_a_function_whose_modules_name_that_path_has_a_home_of_its_own(worker, make_folder):
    own = worker.peer.share(make_folder({"main": ""}))
    text = "def work():\n    import os\n    return os.path.samefile('.', os.path.expanduser('~/sky_' + 'workdir'))"
    for module, expected in (("DATA = 'data'", "false"), ("DATA = '~/sky_workdir/data'", "true")):
        function = {"function": source(text), "modules": worker.peer.share(make_folder({"paths.py": module}))}
        key = worker.line.start(function=function, warm_key="modules", workdir=own)
        assert worker.line.ending(key).result == expected


def test_a_function_finds_its_workdir_in_the_home_call_after_call(worker, make_folder):
    text = """
        def work():
            import os
            with open(os.path.expanduser("~/sky_workdir/calls"), "a+") as file:
                file.write("+")
            return os.getpid(), open("calls").read()
    """
    own = worker.peer.share(make_folder({"calls": "own"}))
    (pid, first), (same_pid, second) = (value(worker.line, text, workdir=own, key="homes") for _ in range(2))
    assert (same_pid, first, second) == (pid, "own+", "own++")


def test_a_job_s_relative_mounts_lie_over_the_pool_s_workdir_without_changing_it(start_worker, peer, make_folder):
    agent = start_worker(workdir=peer.share(make_folder({"main": "main ", "data/a": "a ", "data/b": "b "})))
    mounts = {"data/b": peer.share(make_folder({"new": "new "}), "new")}
    assert output(agent.line, "cat main data/a data/b", file_mounts=mounts) == ["main", "a", "new"]
    assert output(agent.line, "cat data/b") == ["b"]


def test_jobs_share_a_mount_in_the_home_or_take_turns_at_it(worker, make_folder):
    line = worker.line
    first, second = ({"~/input": worker.peer.share(make_folder({name: ""}))} for name in ("first", "second"))
    holder = line.start("echo up; sleep 600", file_mounts=first)
    line.printed("up", holder)
    waiter, quitter = line.start("ls ~/input", file_mounts=second), line.start("true", file_mounts=second)
    assert output(line, "ls ~/input", file_mounts=first) == ["first"]
    line.stop(quitter)
    assert line.ending(quitter).outcome == "stopped"
    assert waiter not in line.endings
    line.stop(holder)
    line.ending(waiter)
    assert line.log(waiter) == "second\n"
    assert not (worker.home / "input").exists()


def test_a_job_s_mount_never_replaces_what_the_worker_has(start_worker, peer, make_folder):
    pools, other = ({"~/model": peer.share(make_folder({name: ""}))} for name in ("pools", "other"))
    line = start_worker(file_mounts=pools).line
    assert "would replace" in line.run("true", file_mounts=other).reason
    assert "leads out of the workdir" in line.run("true", file_mounts={"../x": other["~/model"]}).reason
    assert output(line, "ls ~/model", file_mounts=pools) == output(line, "ls ~/model") == ["pools"]


def test_one_job_s_download_holds_up_no_other_job(worker, make_folder):
    line, peer = worker.line, worker.peer
    quick, slow = (peer.share(make_folder({name: ""})) for name in ("quick", "slow"))
    arrival = peer.held_back[slow["digest"]] = threading.Event()
    holder = line.start("echo up; sleep 600", file_mounts={"~/quick": quick})
    line.printed("up", holder)
    fetcher = line.start("true", file_mounts={"~/slow": slow})
    wait_until(lambda: slow["digest"] in peer.downloads)
    sharer = line.start("ls ~/slow", file_mounts={"~/slow": slow})
    assert output(line, "ls ~/other", file_mounts={"~/other": quick}) == ["quick"]
    for key in (holder, fetcher):
        line.stop(key)
        assert line.ending(key).outcome == "stopped"
    assert sharer not in line.endings
    arrival.set()
    line.ending(sharer)
    assert line.log(sharer) == "slow\n"
    assert not (worker.home / "slow").exists()


def test_a_mount_outlives_the_job_that_had_another_around_it(worker, make_folder, tmp_path):
    line, files = worker.line, worker.peer.share(make_folder({"file": ""}))
    both = line.start("echo up; sleep 600", file_mounts={"~/outer": files, "~/outer/inner": files})
    line.printed("up", both)
    script = f"echo up; until [ -e {tmp_path}/go ]; do sleep 0.02; done; ls ~/outer/inner"
    inner = line.start(script, file_mounts={"~/outer/inner": files})
    line.printed("up", inner)
    line.stop(both)
    line.ending(both)
    (tmp_path / "go").touch()
    line.ending(inner)
    assert line.log(inner) == "up\nfile\n"
    assert not (worker.home / "outer").exists()


def test_an_archive_that_was_changed_on_the_worker_is_fetched_again(worker, make_folder):
    own = worker.peer.share(make_folder({"main": "whole"}))
    assert output(worker.line, "cat main", workdir=own) == ["whole"]
    (worker.folder / "archives" / own["digest"]).write_bytes(bytes(1024))
    assert output(worker.line, "cat main", workdir=own) == ["whole"]
