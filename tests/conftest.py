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
    import stacks

    root = tmp_path_factory.mktemp("hub")

    def folder(name):
        if not (root / name).exists():
            (hub if name in hub.DIRECTIONS else stacks).save(name, root / name)
        return root / name

    return folder


@pytest.fixture(scope="session")
def t5_small():
    import diji
    from diji.checkpoints.checkpoint import Checkpoint

    try:
        assert Checkpoint("google-t5/t5-small").weight_files
    except diji.DijiError as error:
        pytest.skip(f"no real weights: {error}")
    return diji.load("google-t5/t5-small")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Training files and validation files in the toy languages."""
    import toy

    folder = tmp_path_factory.mktemp("corpus")
    return toy.write(folder, "train", toy.pairs(1500)), toy.write(folder, "valid", toy.pairs(30, seed=1))


@pytest.fixture(scope="session")
def trained(corpus, tmp_path_factory):
    """The folder of a finished run, whose model has learnt the toy languages."""
    import toy

    import diji

    folder = tmp_path_factory.mktemp("runs") / "toy"
    diji.train(corpus[0], folder, valid=corpus[1], steps=300, settings=toy.TINY | {"learning_rate": 0.02}, threads=1)
    return folder
