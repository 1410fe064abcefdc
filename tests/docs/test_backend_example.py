"""The backend in docs/how-to/write-a-backend.md passes the contract, run by the test class on the same page."""

import sys
from types import ModuleType

import pytest

from tests.docs.pages import manual_page
from warmfleet.model.errors import SpecError
from warmfleet.spec import load_spec

FILES = manual_page("how-to/write-a-backend.md").files()


def load(name, path):
    module = ModuleType(name)
    exec(compile(FILES[path], path, "exec"), vars(module))
    return module


with pytest.MonkeyPatch.context() as patch:
    backend = load("warmfleet.backends.process", "provider/warmfleet/backends/process.py")
    patch.setitem(sys.modules, backend.__name__, backend)
    tests = load("tests.backends.test_process", "tests/backends/test_process.py")


class TestExample(tests.TestProcessBackend):
    def test_check_refuses_an_image_and_warns_of_spot(self, rig):
        def check(**resources):
            spec = load_spec({"run": "true", "resources": resources})
            return rig.backend.check(spec, spec.resources[0])

        assert check(use_spot=True) == ["resources.use_spot has no effect on the process backend."]
        with pytest.raises(SpecError, match="image_id"):
            check(image_id="docker:python")
