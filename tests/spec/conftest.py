from pathlib import Path

import pytest

from warmfleet.model.errors import SpecError
from warmfleet.spec import load_spec


@pytest.fixture(scope="session")
def samples():
    return Path(__file__).parent / "samples"


@pytest.fixture
def load(tmp_path):
    """Save text or bytes as `spec.yaml`, and load that."""

    def load(content, **options):
        (tmp_path / "spec.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_spec("spec.yaml", folder=tmp_path, **options)

    return load


@pytest.fixture
def refusal(load):
    """The message with which a file's content, or any other spec, is refused."""

    def refusal(spec, **options):
        with pytest.raises(SpecError) as caught:
            (load if isinstance(spec, str | bytes) else load_spec)(spec, **options)
        return str(caught.value)

    return refusal
