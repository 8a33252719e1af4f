import signal

import pytest

pytest.register_assert_rewrite("parity.models.reference", "parity.models.checks")

from support.service import Service  # noqa: E402


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One server for a module's tests."""
    started = Service(tmp_path_factory.mktemp("service"))
    yield started
    started.stop(signal.SIGKILL)


@pytest.fixture
def folder(server, request):
    """A place for one test's files that the server may read."""
    path = server.files / "".join(c if c.isalnum() else "-" for c in request.node.name)
    path.mkdir()
    return path
