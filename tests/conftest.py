import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    os.environ["DIJI_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """`folders(name)` is a tiny checkpoint that transformers built and saved."""
    import hub

    root = tmp_path_factory.mktemp("hub")

    def folder(name):
        if not (root / name).exists():
            hub.save(name, root / name)
        return root / name

    return folder


@pytest.fixture(scope="session")
def t5_small():
    import diji
    from diji.checkpoints.checkpoint import Checkpoint

    try:
        Checkpoint("google-t5/t5-small")
    except diji.DijiError as error:
        pytest.skip(f"no real weights: {error}")
    return diji.load("google-t5/t5-small")
