"""Compile a deep tree of functions as one unit.

``njit`` optimises and assembles every function together with all that it calls, which for this
solver repeats the work a dozen times over. A routine is only lowered; the kernel that uses it
optimises the whole tree once. Routines allocate nothing, and cannot be called from Python.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

Function = TypeVar("Function", bound=Callable[..., Any])


class _Deferred(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@cache
def _lower(function: Callable[..., Any], arguments: tuple[Any, ...], inlined: bool) -> Any:
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.error_model, flags.forceinline = "numpy", inlined
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _Deferred(target.codegen(), function.__name__)
    return compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library)


def _register(function: Function, inlined: bool) -> Function:
    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return _lower(function, tuple(map(types.unliteral, arguments)), inlined).signature

    infer_global(function, types.Function(Template))

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = _lower(function, signature.args, inlined)
        context.add_linking_libs([result.library])
        # Routines raise nothing, so their status needs no test.
        return context.call_internal_no_propagate(builder, result.fndesc, signature, arguments)[1]

    return function


def routine(function: Function) -> Function:
    """Make ``function`` callable from kernels and other routines."""
    return _register(function, inlined=False)


def inline(function: Function) -> Function:
    """Like `routine`, but always expanded where it is called."""
    return _register(function, inlined=True)
