"""Streams, threads, graphs, devices and memory."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.operands import whole
from support.oracle import assert_same

import gemmsmith as gs


def pipeline(x, bias):
    """Launches each kind of work, with a workspace and with scratch memory."""
    y = gs.gemm(x, x, bias=bias)
    y = gs.plan(gs.add, y, y.T, algorithm="geam")(y, y.T)
    y = gs.plan(gs.geam, y, algorithm="nest")(y)
    return gs.plan(gs.gemm, y, x[:, ::2], c=1, algorithm="dot")(y, x[:, ::2], c=1)


def pipeline_by_numpy(a, bias):
    y = a @ a + bias
    return (y + y.T) @ a[:, ::2] + 1


def test_every_launch_is_on_the_current_stream(any_gpu):
    a, bias = whole((40, 40)), whole(40)
    x, y = any_gpu.put(a), any_gpu.put(bias)
    for _ in range(2):
        with any_gpu.new_stream():
            result = pipeline(x, y)
            if stand_in := any_gpu.stand_in:
                names, streams = zip(*stand_in.launches[-5:], strict=True)
                assert names == ("cublasLtMatmul", "geam", "nest", "dot", "finish")
                assert set(streams) == {stand_in.thread.stream}
        assert_same(any_gpu.get(result), pipeline_by_numpy(a, bias))


@pytest.mark.parametrize("own_streams", [False, True])
def test_threads_share_a_plan(any_gpu, context, own_streams):
    a, biases = whole((40, 40)), [whole(40) for _ in range(4)]
    x, there = any_gpu.put(a), list(map(any_gpu.put, biases))

    def work(bias):
        with context, any_gpu.new_stream() if own_streams else context:
            return [gs.add(gs.gemm(x, x, bias=bias), x.T) for _ in range(25)], pipeline(x, bias)

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(work, there))
    for bias, (results, last) in zip(biases, outcomes, strict=True):
        for result in results:
            assert_same(any_gpu.get(result), a @ a + bias + a.T)
        assert_same(any_gpu.get(last), pipeline_by_numpy(a, bias))


def test_a_graph_replays_on_new_values(gpu):
    replay_on_new_values(gpu)


def test_a_pytorch_graph_replays_on_new_values(torch_gpu):
    if torch_gpu.stand_in:
        pytest.skip("PyTorch keeps a graph's memory in a pool, which the stand-in lacks")
    replay_on_new_values(torch_gpu)


def replay_on_new_values(gpu):
    x, y, bias = gpu.put(whole((40, 40))), gpu.put(whole((40, 40))), whole(40)
    z = gpu.put(bias)
    skinny = gs.plan(gs.gemm, y, x[:, ::2], c=1, algorithm="dot")
    symmetric = gs.plan(gs.add, y, y.T, y, algorithm="geam")

    def work():
        gs.gemm(x, x, bias=z, out=y)
        return skinny(symmetric(y, y.T, y), x[:, ::2], c=1)

    result, replay = gpu.capture(work)
    gc.collect()
    for a in (whole((40, 40)), whole((40, 40))):
        gs.geam(gpu.put(a), out=x)
        assert_same(gpu.get(x), a)
        replay()
        assert_same(gpu.get(result), pipeline_by_numpy(a, bias))


def test_work_runs_on_the_operands_device(pretended):
    runtime, a, bias = pretended.cupy.cuda.runtime, whole((40, 40)), whole(40)
    here = pretended.put(a)
    pipeline(here, here[0])
    runtime.setDevice(1)
    x, y = pretended.put(a), pretended.put(bias)
    runtime.setDevice(0)
    result = pipeline(x, y)
    assert (result.data.device_id, runtime.getDevice()) == (1, 0)
    assert_same(pretended.get(result), pipeline_by_numpy(a, bias))
    with pytest.raises(TypeError, match="a is on cuda:1 but b is on cuda:0"):
        gs.matmul(x, here)
    with pytest.raises(ValueError, match="for cuda:0, but they are on cuda:1"):
        gs.plan(gs.matmul, here, here)(x, x)
    with pytest.raises(ValueError, match="inner dimensions"):
        gs.matmul(x, x[:3])
    assert runtime.getDevice() == 0


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_new_thread_gets_the_operands_context_and_no_other(pretended, context, is_cached):
    stand_in, a, bias = pretended.stand_in, whole((40, 40)), whole(40)
    pretended.cupy.cuda.runtime.setDevice(1)
    x, y = pretended.put(a), pretended.put(bias)
    if is_cached:
        pipeline(x, y)

    def work():
        with context:
            return pipeline(x, y), stand_in.thread.context

    with ThreadPoolExecutor(1) as pool:
        result, left_bound = pool.submit(work).result()
    assert_same(pretended.get(result), pipeline_by_numpy(a, bias))
    assert stand_in.contexts == {1} and not left_bound


def test_a_result_too_big_for_the_gpu_is_a_memory_error(any_gpu):
    line = any_gpu.put(whole((2**20, 1)))
    if any_gpu.stand_in:
        any_gpu.stand_in.memory.limit = 2**30
    with pytest.raises(MemoryError):
        gs.matmul(line, line.T)


def test_running_out_of_scratch_writes_nothing(pretended):
    a = whole((40, 40))
    x = pretended.put(a)
    pretended.stand_in.memory.limit = 0
    with pytest.raises(MemoryError):
        gs.matmul(x, x, out=x)
    assert_same(pretended.get(x), a)
    assert not pretended.stand_in.launches


def test_scratch_is_given_back(pretended):
    x = pretended.put(np.ones((40, 40)))
    before = len(pretended.stand_in.memory)
    pipeline(x, x[0])
    gc.collect()
    assert len(pretended.stand_in.memory) == before
