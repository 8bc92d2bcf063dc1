import os
import shutil
from contextlib import nullcontext

import pytest
import torch
from hypothesis import settings

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# Some mirrors ask for a timeout of years, which httpcore2 2.19 passes on to epoll, where it overflows.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 86400:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache. pytest-xdist's workers share one, so each kernel compiles once."""
    own = tmp_path_factory.getbasetemp()
    os.environ["DIJI_CACHE"] = str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache")


@pytest.fixture
def gpu():
    """A simulated one, unless there is a real one."""
    from simulation import simulated_gpu

    with nullcontext() if torch.cuda.is_available() else simulated_gpu():
        yield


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


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not CHROMIUM:
        pytest.skip("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def page(browser):
    """It fails the test if a script does, or if anything breaks the page's policy, such as a request to elsewhere."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
    yield page
    page.close()
    assert not faults
