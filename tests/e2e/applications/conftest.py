from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def installed():
    """Returns the path of a file from one of Debian's packages."""

    def check(path):
        if not Path(path).exists():
            pytest.skip(f"{path} is missing; scripts/setup.sh installs it")
        return path

    return check
