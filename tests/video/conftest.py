import pytest

from facefront import sample_photo


@pytest.fixture(scope="session")
def portrait():
    return sample_photo()[30:210, 135:315]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
