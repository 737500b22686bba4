import pytest

from advgeom.data import fashion_sample
from advgeom.vision import small_cnn


@pytest.fixture(scope="session")
def model():
    return small_cnn()


@pytest.fixture(scope="session")
def references():
    return fashion_sample("train")[:600]


@pytest.fixture(scope="session")
def queries():
    return fashion_sample("test")[:300]
