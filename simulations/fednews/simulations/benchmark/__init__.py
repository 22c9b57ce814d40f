"""The runs behind a report: a grid of options, and its cells on disk.

This package can also be called, as `benchmark(data, out, grid)`, to write the report. It has to
serve as both, because Python gives a package and a function of one name the same attribute.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any


class _CallablePackage(ModuleType):
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return import_module("fednews.simulations.report.folder").benchmark(*arguments, **keywords)


sys.modules[__name__].__class__ = _CallablePackage
