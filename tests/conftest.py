import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

# The first example of a test may compile a kernel, so there is no deadline.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def test_data():
    """The folder of data sets that are not distributed with the project."""
    if not os.environ.get("FASTREG_TEST_DATA"):
        pytest.skip("FASTREG_TEST_DATA is not set")
    return Path(os.environ["FASTREG_TEST_DATA"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)
