import pytest

from tests.support.task_files import Tasks


@pytest.fixture
def tasks(tmp_path):
    return Tasks(tmp_path)
