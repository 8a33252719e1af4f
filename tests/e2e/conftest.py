import pytest

from support.puppets import Theatre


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
