from pathlib import Path

import pytest


@pytest.fixture
def shared_data():
    folder = Path(__file__).resolve().parents[3] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs real files in ../shared/data, which are not part of the project")
    return folder
