"""`config.yaml` is read in the same encodings as a spec."""

import pytest

from warmfleet.home import Home
from warmfleet.model.errors import InvalidInputError
from warmfleet.settings import Settings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_every_unicode_encoding_is_read(tmp_path, encoding):
    home = Home(tmp_path)
    home.config.write_bytes("ca_file: café.pem\r\nmax_fleets: 3\r\n".encode(encoding))

    assert Settings.load(home, {}) == Settings(ca_file="café.pem", max_fleets=3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("token: café".encode("cp1252"), "is not valid UTF-8 text. Save it as UTF-8."),
        (b"token: a\0", "is not valid YAML"),
        (b"token: 2026-13-45", "is not valid YAML"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, content, cause):
    home = Home(tmp_path)
    home.config.write_bytes(content)

    with pytest.raises(InvalidInputError) as caught:
        Settings.load(home, {})
    assert str(caught.value).startswith(f"{home.config} {cause}")
