import contextlib
import itertools
import os
import subprocess
import sys

import pytest

sys.path.insert(0, os.path.dirname(__file__))  # the pytest of Ubuntu 22.04 has no `pythonpath` setting
pytest.register_assert_rewrite("support")

from support.faults import FaultyService  # noqa: E402
from support.puppets import Theatre  # noqa: E402
from support.service import Service  # noqa: E402


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """CI sets REQUIRE_GPU_TESTS where there is an nvcc, so that a build without GPU support cannot pass by skipping."""
    report = (yield).get_result()
    if report.skipped and os.environ.get("REQUIRE_GPU_TESTS") and "CUDA Toolkit" in report.longrepr[-1]:
        report.outcome, report.longrepr = "failed", f"A GPU test may not be skipped here. {report.longrepr[-1]}"


@pytest.fixture
def launch(tmp_path):
    """Starts servers that end with the test. Takes Service's arguments, less the folder."""
    numbers = itertools.count()
    with contextlib.ExitStack() as started:

        def start(*flags, **options):
            service = Service(tmp_path / f"service-{next(numbers)}", *flags, **options)
            return started.enter_context(contextlib.closing(service))

        yield start


@pytest.fixture
def service(launch):
    return launch()


@pytest.fixture
def faulty(tmp_path):
    with contextlib.closing(FaultyService(tmp_path / "faulty")) as service:
        yield service


@pytest.fixture
def theatre(launch):
    """Starts servers whose children the test plays. Takes Theatre's arguments, less the first."""
    opened = []

    def start(*flags, **options):
        opened.append(Theatre(launch, *flags, **options))
        return opened[-1]

    yield start
    for stage in opened:
        stage.close()


@pytest.fixture
def pem_files(tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    return certificate, key
