"""Threads, processes, imports and the cache of compiled code, each in an interpreter of its own."""

import os
import pickle
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding
from support import digits, exact_ols, make_data, with_intercept

import fastreg as fr
from fastreg import reference
from fastreg.engine.runtime import jit, units, views

PACKAGE = Path(fr.__file__).parent
ROOT = Path(__file__).parent.parent

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux's processes and folders")

FITS = """
import numpy as np
import fastreg as fr

def fit(seed, threads=None):
    "Large enough to be shared among threads."
    X = np.random.default_rng(seed).normal(size=(100_000, 21))
    return fr.ols(X[:, 1:], X[:, 0], threads=threads).coef.tolist()
"""

# The cheapest kernel that calls another file's code. It stands in for a fit, which compiles for seconds.
SMALL_KERNEL = """
import numpy as np
from numba.core import event
with event.install_recorder("numba:compile") as compiles:
    from fastreg.engine.fitting import model
    from fastreg.engine.rows import state
    from fastreg.engine.families import gaussian
    from fastreg.solvers.batch import Request, settings_for
    request = Request(**{**dict.fromkeys(Request._fields, 0), "columns": 2})
    settings = settings_for(gaussian, request, 8, False)
    m = state.Model.new(settings)
    m.shift[:] = 1.0
    model.reset(m)
print(m.shift[0], "compiled" if compiles.buffer else "cached")
"""


@pytest.fixture(scope="module", autouse=True)
def _fill_the_cache():
    fr.ols(*make_data("ols", 100_000, 20))
    fr.ols(*make_data("ols"))


def start(script, package=PACKAGE, **environment):
    """Start Python on a file or on some code. A variable that is None is unset."""
    variables = os.environ | {"PYTHONPATH": str(package.parent)} | environment
    return subprocess.Popen(
        [sys.executable, *([script] if isinstance(script, Path) else ["-P", "-c", textwrap.dedent(script)])],
        env={name: str(value) for name, value in variables.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """What a process printed, given that it ended well and had no complaint."""
    try:
        output, errors = process.communicate(timeout=1800)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, "")
    return output.strip()


def run(script, package=PACKAGE, **environment):
    return finish(start(script, package, **environment))


@pytest.fixture
def copy(tmp_path):
    """A copy of the package that has never been run."""
    return shutil.copytree(PACKAGE, tmp_path / "fastreg", ignore=shutil.ignore_patterns("__pycache__"))


def test_many_python_threads():
    script = """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(12) as pool:
    together = list(pool.map(fit, [0, 1, 2] * 8, [3] * 24))
print(together == [fit(seed, 1) for seed in range(3)] * 8)
"""
    assert run(FITS + script) == "True"


@linux_only
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes_after_use(method, tmp_path):
    script = f"""
import multiprocessing, threading

def in_child(seed):
    return fit(seed, 2), any(thread.name.startswith("fastreg") for thread in threading.enumerate())

if __name__ == "__main__":
    expected = [(fit(seed, 2), True) for seed in range(2)]
    with multiprocessing.get_context({method!r}).Pool(2) as pool:
        print(pool.map(in_child, range(2)) == expected, in_child(0) == expected[0])
"""
    (tmp_path / "script.py").write_text(FITS + script)
    # Python 3.12 and later warn of any fork in a process that has threads.
    assert run(tmp_path / "script.py", PYTHONWARNINGS="ignore::DeprecationWarning") == "True True"


def test_joblib_workers_share_the_cores():
    script = """
import threading, joblib

def in_worker(seed):
    return fit(seed), 1 + sum(thread.name.startswith("fastreg") for thread in threading.enumerate())

fits, threads = zip(*joblib.Parallel(2)(joblib.delayed(in_worker)(seed) for seed in range(2)))
print(list(fits) == [fit(0), fit(1)], max(threads) <= max(joblib.cpu_count() // 2, 1))
"""
    assert run(FITS + script, OMP_NUM_THREADS=None, NUMBA_NUM_THREADS=None) == "True True"


def test_cold_starts_at_once_on_one_cache(tmp_path):
    processes = [start(SMALL_KERNEL, NUMBA_CACHE_DIR=tmp_path) for _ in range(3)]
    outputs = [finish(process) for process in processes]
    assert "0.0 compiled" in outputs
    assert set(outputs) <= {"0.0 compiled", "0.0 cached"}
    assert run(SMALL_KERNEL, NUMBA_CACHE_DIR=tmp_path) == "0.0 cached"


@linux_only
def test_no_writable_cache_folder(copy, tmp_path):
    """Files stand where the folders would go, which stops root too."""
    for source in copy.rglob("__init__.py"):
        (source.parent / "__pycache__").touch()
    blocked = copy / "__pycache__" / "below"
    assert run(SMALL_KERNEL, copy, NUMBA_CACHE_DIR=blocked, HOME=blocked, XDG_CACHE_HOME=blocked) == "0.0 compiled"
    assert not list(tmp_path.rglob("*.nbc"))


def test_a_change_to_a_callee_in_another_file_takes_effect(copy):
    assert run(SMALL_KERNEL, copy, NUMBA_CACHE_DIR=None) == "0.0 compiled"
    assert list(copy.rglob("*.nbc"))
    with (copy / "engine" / "linalg" / "products.py").open("a") as file:
        file.write("\n\n@inline\ndef fill(values, count, value):\n    values[0] = 7.0\n")
    assert run(SMALL_KERNEL, copy, NUMBA_CACHE_DIR=None) == "7.0 compiled"


def test_a_damaged_or_misplaced_cache_file_is_compiled_again(tmp_path):
    assert run(SMALL_KERNEL, NUMBA_CACHE_DIR=tmp_path) == "0.0 compiled"
    [kernel], [other] = tmp_path.rglob("reset_*"), tmp_path.rglob("lay_out_*")
    whole = kernel.read_bytes()
    for damaged in (whole[:-9], whole[:999] + bytes(99) + whole[1098:], other.read_bytes()):
        kernel.write_bytes(damaged)
        assert run(SMALL_KERNEL, NUMBA_CACHE_DIR=tmp_path) == "0.0 compiled"
    assert run(SMALL_KERNEL, NUMBA_CACHE_DIR=tmp_path) == "0.0 cached"


def test_kernels_share_their_callees_and_survive_the_loss_of_one(tmp_path):
    script = SMALL_KERNEL.replace("model.reset(m)", "newton._redo_first_step(gaussian, m)")
    script = script.replace("import model", "import newton")
    assert run(script, NUMBA_CACHE_DIR=tmp_path) == "1.0 compiled"
    [callee] = tmp_path.rglob("reach_*")
    written = callee.stat().st_mtime_ns
    assert run(script.replace("gaussian", "poisson"), NUMBA_CACHE_DIR=tmp_path) == "1.0 compiled"
    assert callee.stat().st_mtime_ns == written
    callee.unlink()
    assert [run(script, NUMBA_CACHE_DIR=tmp_path) for _ in range(2)] == ["1.0 compiled", "1.0 cached"]


def test_a_unit_offers_the_loader_no_function_but_its_own():
    """Helpers inside it may have lost arguments, so another kernel must never be linked to them by name."""
    assert units.loaded
    for name, unit in units.loaded.items():
        defined = [each for each in binding.parse_bitcode(unit.bitcode).functions if not each.is_declaration]
        assert [each.name for each in defined if each.linkage != binding.Linkage.private] == [name]


def test_portable_control_flow_calls_nothing_that_only_kernels_can():
    """A large model runs it in Python, and its rare branches would fail only there."""
    modules = [module for name, module in sys.modules.items() if name.startswith("fastreg.engine.")]
    functions = {each.function for module in modules for each in vars(module).values() if type(each) is jit.portable}
    assert len(functions) > 30
    for function in functions:
        called = [function.__globals__.get(name) for name in function.__code__.co_names]
        assert not [each for each in called if type(each) is type(views.span)], function


def test_a_users_cached_function_loads_without_the_kernels(tmp_path):
    (tmp_path / "user.py").write_text(
        "import numba, numpy as np\n"
        "from fastreg.kernels import log_loss\n"
        "loss = numba.njit(cache=True)(lambda X: log_loss(X, X[:, 0], np.zeros(2)))\n"
        "print(round(loss(np.eye(2)) / np.log(2), 9), len(loss.stats.cache_hits))\n"
    )
    assert [run(tmp_path / "user.py") for _ in range(2)] == ["1.0 0", "1.0 1"]


def test_each_family_has_cache_files_of_its_own(tmp_path):
    """Processes that compile one kernel for two families at once must not write to the same file."""
    families = ("binomial", "poisson")
    script = "from fastreg.engine.families import {0}\nmodel.take_counts({0}, m, state.Sums.new(settings))"
    for process in [start(SMALL_KERNEL + script.format(name), NUMBA_CACHE_DIR=tmp_path) for name in families]:
        finish(process)
    assert len(list(tmp_path.rglob("take_counts*"))) == 2


def test_fits_where_other_code_is_not_compiled_and_says_that_it_compiles(tmp_path):
    script = """
        import sys, numba, fastreg as fr
        sys.stderr = sys.stdout
        for _ in range(2):
            print(fr.ols([0, 1, 2, 4], [1, 3, 5, 9.5], progress=True).coef.round(4))
        print(type(numba.njit(lambda: 0)).__name__)
    """
    notice, *lines = run(script, NUMBA_DISABLE_JIT=1, NUMBA_CACHE_DIR=tmp_path).splitlines()
    assert "compiling" in notice
    assert lines == [str(np.polyfit([0, 1, 2, 4], [1, 3, 5, 9.5], 1)[::-1].round(4))] * 2 + ["function"]


def test_a_thread_can_fit_after_the_main_one_has_ended():
    script = """
import threading
expected = fit(0, 2)
threading.Thread(target=lambda: (threading.main_thread().join(), print(fit(0, 2) == expected))).start()
"""
    assert run(FITS + script) == "True"


def test_a_struct_is_read_alike_with_other_vector_widths(tmp_path):
    fill = "import pickle\nm.inverse[:5, :5] = np.arange(25).reshape(5, 5)\nm.loss = 3\n"
    path = str(tmp_path / "model")
    run(SMALL_KERNEL + fill + f"open({path!r}, 'wb').write(pickle.dumps(m))", NUMBA_CPU_NAME="generic")
    m = pickle.loads(Path(path).read_bytes())
    assert m.loss == 3
    assert (m.inverse[:5, :5].ravel() == np.arange(25)).all()


def test_a_second_start_compiles_nothing():
    script = """
from numba.core import event
with event.install_recorder("numba:compile") as compiles:
    fit(0), fr.ols([0, 1, 2, 4], [1, 3, 5, 7])
print(len(compiles.buffer))
"""
    run(FITS + script)
    assert run(FITS + script) == "0"


def test_no_call_needs_a_kernel_that_warmup_left_out():
    script = """
        import numpy as np, scipy.sparse
        from numba.core import event
        import fastreg as fr

        fr.warmup("ols", "logit")
        X = np.random.default_rng(0).normal(size=(3000, 41)).astype(np.float32)
        X, y, keys = X[:, 1:], X[:, 0], np.arange(3000) % 7
        with event.install_recorder("numba:compiler_lock") as loads:  # Taken to compile, and to read the cache.
            fr.ols(X, y).predict_interval(X), fr.ols(X[:, :2], y, by=keys).tidy(), fr.ols(X[:, :2], X[:, 2:])
            fr.logit(X, y > 0, firth=True).evaluate(X, y > 0), fr.logit(X, y > 0, cov="HC1").diagnose(X, y > 0)
            fr.rolling(X[:, :2], y, window=50), fr.bootstrap(X, y > 0, family="logit", draws=5, cluster=keys)
            fr.scan((X > 0).astype(np.int8), y), fr.scan(X, y > 0, family="logit", firth="fallback")
            fr.path(X, y, alphas=5, cv=3), fr.logit(scipy.sparse.eye_array(3000), y > 0, alpha=0.1)
            fr.ols(X, y, absorb=[keys, np.arange(3000) // 20], cov="HAC"), fr.logit(X, y > 0).margins(X)
        print(len(loads.buffer))
    """
    assert run(script) == "0"


def test_results_on_a_cpu_without_wide_vectors_or_fma(tmp_path):
    """The powers need double-double arithmetic, whose exact products rely on fused multiply-adds."""
    (X, y), powers = make_data("logit", 600), np.linspace(-9, -3, 600)[:, None] ** np.arange(1, 10)
    np.savez(tmp_path / "data.npz", X=X, y=y, powers=powers)
    script = f"""
        import numpy as np
        import fastreg as fr

        data = np.load({str(tmp_path / "data.npz")!r})
        print(*fr.ols(data["powers"], data["y"]).coef)
        print(*fr.logit(data["X"], data["y"]).coef)
    """
    lines = run(script, NUMBA_CPU_NAME="generic").splitlines()
    least_squares, logistic = (np.array(line.split(), float) for line in lines)
    assert digits(least_squares, exact_ols(with_intercept(powers), y).coef) > 11
    assert digits(logistic, reference.irls(with_intercept(X), y).coef) > 8


def test_import_is_quiet_and_light(tmp_path):
    script = """
        import logging, os, signal, sys, threading, warnings
        import numba, numpy as np
        from numba.core import event

        def settings():
            return (
                dict(os.environ), list(warnings.filters), np.geterr(), np.get_printoptions(),
                {name: value for name, value in vars(numba.config).items() if name.isupper()},
                signal.getsignal(signal.SIGINT), list(logging.root.handlers), sys.getrecursionlimit(),
                threading.active_count(), numba.np.ufunc.parallel._is_initialized,
            )

        before, modules = settings(), set(sys.modules)
        with event.install_recorder("numba:compile") as compiles:
            import fastreg
        assert settings() == before
        assert not compiles.buffer
        loaded = {name.partition(".")[0] for name in set(sys.modules) - modules}
        print(sorted(loaded - sys.stdlib_module_names - {"numba", "numpy", "llvmlite"}))
    """
    assert run(script, NUMBA_CACHE_DIR=tmp_path) == "['fastreg']"


def test_missing_extras_say_what_to_install():
    script = """
        import sys
        sys.modules.update(dict.fromkeys(["sklearn", "matplotlib", "formulaic", "dask"]))
        import polars as pl
        import fastreg as fr

        frame = pl.DataFrame({"x": [0, 1, 2, 4], "y": [1, 3, 5, 7]})
        assert fr.ols(["x"], "y", data=frame).ok
        for statement in "import fastreg.sklearn", "import fastreg.plot", "fr.ols('y ~ x', data=frame)":
            try:
                exec(statement)
            except ImportError as error:
                print(error)
    """
    for message, extra in zip(run(script).splitlines(), ["sklearn", "plot", "formula"], strict=True):
        assert "pip install" in message
        assert f"[{extra}]" in message


def test_dtypes_and_layouts_share_one_signature():
    script = """
        import gc, itertools
        import numba, numpy as np
        import fastreg as fr

        def signatures():
            kind = numba.core.dispatcher.Dispatcher
            return sum(len(each.signatures) for each in gc.get_objects() if isinstance(each, kind))

        def read_only(values):
            return np.broadcast_to(values, values.shape)

        values = np.random.default_rng(0).integers(0, 2, (300, 4))
        fr.ols(values[:, 1:] * 1.0, values[:, 0] * 1.0)
        first = signatures()
        dtypes = "f8 f4 f2 >f8 i8 i4 i2 i1 u8 u4 u2 u1 ?".split()
        layouts = np.ascontiguousarray, np.asfortranarray, np.flipud, read_only
        for dtype, layout in itertools.product(dtypes, layouts):
            table = layout(values.astype(dtype))
            fr.ols(table[:, 1:], table[:, 0], weights=table[:, 0] | True if dtype == "?" else table[:, 0] + 1)
            fr.ols(layout(table[None, :, 1:]), layout(table[:, 0]))
        print(first > 0, signatures() - first)
    """
    assert run(script) == "True 0"


@linux_only
def test_a_memory_map_five_times_the_heap():
    sizes, loading, result = run(ROOT / "examples" / "memory_map.py").splitlines()
    assert sizes == "The file has 2,100 MB, and the heap may have 400 MB."
    assert loading == "Loading it fails."
    assert result.startswith("Fitted 12,500,000 rows")
    assert float(result.split("within ")[1].split()[0]) < 4
