import pytest

from warmfleet.controller.process.addresses import describe
from warmfleet.model.errors import InvalidInputError
from warmfleet.settings import Settings


class Bound:
    """A listener's address, without listening beyond loopback."""

    def __init__(self, host):
        self.getsockname = lambda: (host, 7400)


@pytest.mark.parametrize(
    ("host", "warns"), [("127.0.0.1", False), ("::1", False), ("0.0.0.0", True), ("192.0.2.1", True)]
)
def test_listening_beyond_loopback_without_tls_warns(caplog, host, warns):
    describe(Bound(host), Settings())
    assert ("without TLS" in caplog.text) == warns


def test_endpoints_that_listen_everywhere_are_named_by_the_advertised_host():
    settings = Settings(advertise_url="http://controller.example:7400/", endpoint_listen_host="0.0.0.0")
    addresses = describe(Bound("::"), settings)
    assert (addresses.url, addresses.agent_url) == ("http://[::1]:7400", "http://controller.example:7400")
    assert addresses.endpoint_host == "controller.example"


def test_half_a_tls_pair_is_refused():
    with pytest.raises(InvalidInputError, match="both tls_cert_file and tls_key_file"):
        describe(Bound("127.0.0.1"), Settings(tls_key_file="key.pem"))
