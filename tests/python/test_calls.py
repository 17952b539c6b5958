"""What a call takes from Python, and what it gives back."""

import ctypes
from types import SimpleNamespace

import fusewright
import ml_dtypes
import numpy as np
import pytest
from fusewright._arrays import STORAGE
from fusewright._devices import HOST

from harness import floats


def doubler(dtype, shape):
    graph = fusewright.Graph()
    x = graph.input("x", dtype, shape)
    graph.output("y", x + x)
    return fusewright.compile(graph)


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def test_an_array_may_lie_in_memory_in_any_way():
    model, x = doubler("f32", ["m", "n"]), floats(5, 7)
    read_only = np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)
    views = (x.T, x[::-1], x[:, ::2], x[:, :1], x[:0], np.broadcast_to(x[0], (3, 7)))
    for given in (x, read_only, unaligned(x), x.astype(">f4"), x.astype(">f4").T, *views):
        got = model(given)
        np.testing.assert_array_equal(got, (given + given).astype(np.float32), strict=True)
        assert got.flags.writeable


@pytest.mark.parametrize(("ours", "theirs"), [("f16", "f2"), ("i64", "q"), ("u8", "u1")])
def test_a_scalar_keeps_its_type(ours, theirs):
    got = doubler(ours, [])(np.dtype(theirs).type(3))
    np.testing.assert_array_equal(got, np.array(6, theirs), strict=True)


@pytest.mark.parametrize("dtype", STORAGE)
def test_an_array_of_any_type_keeps_it(dtype):
    graph = fusewright.Graph()
    graph.output("y", graph.input("x", dtype, [2, "n"]))
    model = fusewright.compile(graph)
    x = np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16 if dtype == "bf16" else STORAGE[dtype])
    got = model(x)
    np.testing.assert_array_equal(got, x, strict=True)
    assert got.dtype.type is x.dtype.type
    with pytest.raises(fusewright.Error, match=f"must be {dtype}"):
        model(x.astype("i2" if dtype == "u16" else "u2"))


def test_a_later_call_leaves_an_earlier_result_alone():
    model, x = doubler("f32", ["n"]), floats(1 << 19)
    first = model(x)
    model(-x)
    np.testing.assert_array_equal(first, x + x)


def test_inputs_that_do_not_fit_are_refused():
    model, x = doubler("f32", ["n"]), floats(3)
    for inputs, named in (((x, x), {}), ((x,), {"x": x}), (({"x": x},), {"x": x})):
        with pytest.raises(TypeError, match="given twice, or there are too many"):
            model(*inputs, **named)
    for dtype in ("complex64", "float128", "object"):
        with pytest.raises(fusewright.Error, match=f"{dtype} are not supported"):
            model(x.astype(dtype))


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_a_launch_runs_its_loops_on_a_team_of_openmp(threads):
    gomp, teams = ctypes.CDLL("libgomp.so.1"), set()

    @ctypes.CFUNCTYPE(ctypes.c_int)
    def thread_number():
        teams.add(gomp.omp_get_num_threads())
        return gomp.omp_get_thread_num()

    openmp = tuple(
        ctypes.cast(f, ctypes.c_void_p).value for f in (gomp.GOMP_parallel, thread_number)
    )
    x = floats(1001, 333)
    y = np.full_like(x, np.nan)
    inputs, outputs = ([SimpleNamespace(data_ptr=lambda a=a: a.ctypes.data)] for a in (x, y))
    doubler("f32", x.shape)._core.launch([], inputs, outputs, threads, openmp, HOST)
    np.testing.assert_array_equal(y, x + x)
    assert teams == {threads}
