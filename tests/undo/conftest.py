import pytest

from support.trees import Work


@pytest.fixture
def work(home, project):
    return Work(home, project)
