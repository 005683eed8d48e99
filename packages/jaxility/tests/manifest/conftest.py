import shutil

import pytest


@pytest.fixture
def folder(built, tmp_path):
    """A build that the test may damage."""
    return shutil.copytree(built().path, tmp_path / "copy")
