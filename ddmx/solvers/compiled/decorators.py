"""The three ways in which ddmx compiles a function: `kernel`, `routine` and `inline`.

``njit`` optimises and assembles every function together with all that it calls, which for a deep
tree repeats the work a dozen times over. A routine is only lowered; the kernel that uses it
optimises the whole tree once. Routines allocate nothing, and cannot be called from Python.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from numba import njit, types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _digest(layer: str) -> bytes:
    """Return a digest of the solvers, and of the files with kernels in one other layer."""
    root = Path(__file__).parents[2]
    solvers = [path.read_bytes() for path in sorted((root / "solvers").rglob("*.py"))]
    others = [path.read_bytes() for path in sorted((root / layer).rglob("*.py"))]
    compiled = [text for text in others if __name__.encode() in text]
    return hashlib.sha256(b"".join(solvers + compiled)).digest()


def kernel(function: Function) -> Function:
    """Compile an entry point that releases the GIL and is cached on disk."""
    # Without _nrt, a kernel that a routine calls would inherit its ban on allocating.
    options: Any = {"cache": True, "nogil": True, "error_model": "numpy", "_nrt": True}
    compiled: Any = njit(**options)(function)
    # Numba watches only the kernel's own file, and would run stale code after an upgrade that
    # changed something the kernel calls.
    compiled._cache._cache_file._source_stamp = _digest(function.__module__.split(".")[1])
    return compiled


class _Deferred(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@cache
def _lower(function: Callable[..., Any], arguments: tuple[Any, ...], inlined: bool) -> Any:
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    # The rewrites are slow, and needed only to prune the branches on an argument that is None.
    flags.no_rewrites = types.none not in arguments
    flags.error_model, flags.forceinline = "numpy", inlined
    if hasattr(function, "dispatch"):
        function = function.dispatch(arguments[0].instance_class)
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _Deferred(target.codegen(), function.__name__)
    return compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library)


def declare(function: Function, typer: Callable[..., Any], code: Callable[..., Any]) -> Function:
    """Let compiled code call ``function``: ``typer`` gives its signature, and ``code`` emits it."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return typer(*map(types.unliteral, arguments))

    infer_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(types.Any))(code)
    return function


def _register(function: Function, inlined: bool) -> Function:
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = _lower(function, signature.args, inlined)
        context.add_linking_libs([result.library])
        # Routines raise nothing, so their status needs no test.
        return context.call_internal_no_propagate(builder, result.fndesc, signature, arguments)[1]

    return declare(function, lambda *kinds: _lower(function, kinds, inlined).signature, call)


def routine(function: Function) -> Function:
    """Make ``function`` callable from kernels and other routines.

    Of a ``singledispatch`` function, the version for the named tuple that comes first is compiled.
    """
    return _register(function, inlined=False)


def inline(function: Function) -> Function:
    """Like `routine`, but always expanded where it is called."""
    return _register(function, inlined=True)
