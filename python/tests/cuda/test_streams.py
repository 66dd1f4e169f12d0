"""Streams, graphs and memory, on a GPU."""

import gc

import pytest
import torch
from test_torch import every_op, network, weights_on
from torch.testing import assert_close

import tilemul

EXACTLY = {"rtol": 0, "atol": 0}


def held():
    """The bytes of live tensors, without earlier tests' that only a cycle keeps."""
    gc.collect()
    return torch.cuda.memory_allocated()


def test_a_call_follows_the_current_stream_and_does_not_wait(device):
    weights, x = weights_on(device), torch.randn(5, 64, device=device, dtype=torch.bfloat16)
    expected, late = every_op(x, *weights), torch.zeros_like(x)
    with torch.cuda.stream(torch.cuda.Stream()) as _:
        torch.cuda.synchronize()
        every_op(late, *weights)
        torch.cuda._sleep(10**9)
        got = every_op(late.copy_(x), *weights)
        assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()
    assert_close(got, expected, **EXACTLY)


def test_a_graph_replays_every_op_on_new_input(device):
    weights, x = weights_on(device), torch.zeros(5, 64, device=device, dtype=torch.bfloat16)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = every_op(x, *weights)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_close(got, every_op(x, *weights), **EXACTLY)


def test_compiled_graphs(device):
    model = network(device).bfloat16()
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    with torch.no_grad():
        for _ in range(4):
            x = torch.randn(3, 64, device=device, dtype=torch.bfloat16)
            assert_close(compiled(x), model(x), rtol=2e-2, atol=2e-2)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


def test_weights_and_results_are_pytorch_s_memory(device):
    q, x = tilemul.quantize(torch.randn(1024, 1024, device=device), "int4-g128"), torch.randn(256, 1024, device=device)
    before = held()
    weight = tilemul.prepare(q)
    y = tilemul.matmul(x, weight)
    assert held() - before == pytest.approx(1024 * 1024 * 4.125 / 8 + y.nbytes, rel=0.01)


def test_the_workspace_is_pytorch_s_for_the_length_of_a_call(device):
    x, ids = torch.ones(512, 64, device=device), torch.zeros(512, 2, device=device, dtype=torch.int32)
    gate_up, down = torch.ones(1, 2048, 64, device=device), torch.ones(1, 64, 1024, device=device)
    weights = torch.ones(512, 2, device=device)
    before = held()
    torch.cuda.reset_peak_memory_stats()
    y = tilemul.experts(x, gate_up, down, ids, weights)
    assert y.eq(2 * 1024 * 64 * 64).all()
    assert held() - before == y.nbytes
    assert torch.cuda.max_memory_allocated() - before >= ids.numel() * 1024 * 2


def test_two_devices_are_an_error(device):
    with pytest.raises(ValueError, match="the weight is on cpu, but x is on cuda:0: use one device"):
        tilemul.matmul(torch.ones(2, 8, device=device), torch.ones(2, 8))


def test_a_bad_id_gives_nan_and_then_an_exception(device):
    x = torch.ones(2, 32, device=device)
    y = tilemul.routed_matmul(x, x[None], torch.tensor([[0], [7]], device=device))
    assert y[0].eq(32).all() and y[1].isnan().all()
    with pytest.raises(ValueError, match="expert id 7"):
        tilemul.synchronize(y)


@pytest.mark.parametrize("library", ["cupy", "jax.numpy"])
def test_other_libraries_get_their_own_arrays_back(library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    xp = pytest.importorskip(library)
    w = xp.asarray(torch.randint(-8, 8, (24, 64)).float().numpy())
    first, second = (tilemul.matmul(x, tilemul.prepare(tilemul.quantize(w, "int4"))) for x in (w, 2 * w))
    assert type(first) is type(w) and first.device == w.device
    assert bool((first == w @ w.T).all()) and bool((second == 2 * first).all())
