"""The benchmarks leave no public function or method out."""

import inspect
from pathlib import Path

import fastreg as fr


def test_every_public_function_and_method_is_timed(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent)
    from asv_bench.benchmarks.interface import CALLS

    public = {f"sklearn.{name}" for name in fr.sklearn.__all__}
    for prefix, module in {"": fr, "plot.": fr.plot, "kernels.": fr.kernels}.items():
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isfunction(value):
                public.add(prefix + name)
            elif inspect.isclass(value):
                methods = inspect.getmembers(value, inspect.isfunction)
                ours = (method for method, code in methods if code.__module__.startswith("fastreg"))
                public |= {f"{name}.{method}" for method in ours if not method.startswith("_")}
    assert set(CALLS) == public
