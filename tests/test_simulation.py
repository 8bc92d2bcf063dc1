"""The simulated GPU notices each kind of fault, so that a test that passes on it shows something."""

import pytest
import torch
from devices import REAL, on_gpu
from simulation.streams import FaultError

from diji.engines.cuda.graphs import Branch, Download, Graphs
from diji.engines.cuda.kernels.rows import activate
from diji.engines.functions import RELU

pytestmark = [on_gpu, pytest.mark.skipif(REAL, reason="a real GPU would let some of these pass, or stop altogether")]
GPU = torch.device("cuda", 0)


def replayed(function, between=lambda: None):
    graphs = Graphs(GPU)
    graphs.run(None, lambda _: function(), {})
    between()
    return graphs.run(None, None, {})


def read_early(x):
    return Download(x)._copies[0].numpy()


def race(x):
    Branch(GPU).start(x.zero_)
    return x.sum()


def reuse(x):
    held = [x + 1]
    Branch(GPU).start(lambda: held.pop().sum())
    return x + 2


def outlive(x):
    held = [x + 1]
    replayed(lambda: held[0].sum(), held.clear)


FAULTS = [
    (lambda x: x + torch.ones(4), "both devices"),
    (lambda x: torch.ones(4)[x.long()], "both devices"),
    (lambda x: x.numpy(), "as an array"),
    (lambda x: replayed(x.sum().item), "during a capture"),
    (lambda x: replayed(lambda: x[x > 0]), "during a capture"),
    (lambda x: replayed(lambda: x[:, [1]]), "during a capture"),
    (lambda x: replayed(lambda: torch.tensor(1, device="cuda")), "during a capture"),
    (lambda x: replayed(lambda: Branch(GPU).start(x.sum)), "joined"),
    (lambda x: activate(x, None, RELU, x.new_empty(1, 3)), "outside its tensors"),
    (lambda x: activate(x.cpu(), None, RELU, x), "on the host"),
    (read_early, "race"),
    (race, "race"),
    (reuse, "handed out again"),
    (outlive, "freed"),
]


@pytest.mark.parametrize(("fault", "message"), FAULTS)
def test_it_refuses(fault, message):
    with pytest.raises(FaultError, match=message):
        fault(torch.ones(1, 4, device="cuda"))


def test_a_capture_runs_nothing_and_a_replay_keeps_the_numbers_that_it_saw():
    total, amounts = torch.zeros((), device="cuda"), [100, 10, 1]
    assert replayed(lambda: total.add_(amounts.pop()) * 2).item() == 22


def test_new_memory_is_not_clean_and_can_run_out():
    assert torch.empty(3, device="cuda").isnan().all()
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 50, device="cuda")
