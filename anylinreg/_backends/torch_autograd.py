"""Hide a solver from autograd, and give it a hand-derived rule or an error instead."""

from collections.abc import Callable
from typing import Any

import torch
from torch._C._functorch import is_functorch_wrapped_tensor
from torch.autograd.forward_ad import unpack_dual

from .records import leaves, tree_map, updated, with_leaves
from .standard import Backend
from .standard.control import HIGHER_ORDER, no_gradient
from .types import Array


def call_opaque[T](
    backend: Backend, fn: Callable[..., T], args: tuple[Any, ...], gradient: Any
) -> T:
    tensors = leaves(args)
    if not any(map(backend.is_watched, tensors)):
        return backend.call(fn, *args)
    if callable(gradient) and not any(map(_is_transformed, tensors)):
        with torch.no_grad():
            result: Any = backend.call(fn, *args)
        watched = [tensor for tensor in tensors if tensor.requires_grad]
        found = _Attach.apply(backend, gradient, args, result, *watched)
        return updated(result, **dict(zip(result.differentiable, found, strict=True)))
    job = _Job(backend, fn, args, gradient)
    outputs = _Solve.apply(job, *tensors)
    return with_leaves(job.result, outputs)


def _is_transformed(tensor: Array) -> bool:
    return is_functorch_wrapped_tensor(tensor) or unpack_dual(tensor).tangent is not None


class _Attach(torch.autograd.Function):  # type: ignore[misc]
    """Ties a finished result to its inputs. Under plain autograd this costs far less than `_Solve`,
    through which every array of the result must pass."""

    @staticmethod
    def forward(
        ctx: Any, backend: Backend, gradient: Any, args: Any, result: Any, *_: Array
    ) -> Any:
        ctx.job, ctx.result = _Job(backend, gradient, args, HIGHER_ORDER), result
        ctx.save_for_backward(*leaves(args))  # so that a change in place is noticed
        return tuple(getattr(result, name).detach() for name in result.differentiable)

    @staticmethod
    def backward(ctx: Any, *cotangents: Array) -> tuple[Array | None, ...]:
        job, result, tensors = ctx.job, ctx.result, ctx.saved_tensors
        cotangent = updated(result, **dict(zip(result.differentiable, cotangents, strict=True)))
        given = with_leaves(job.args, tensors), result, cotangent
        if torch.is_grad_enabled():
            found = job.backend.call_opaque(job.fn, *given, gradient=HIGHER_ORDER)
        else:
            found = job.backend.call(job.fn, *given)
        pairs = zip(leaves(found), tensors, strict=True)
        return None, None, None, None, *(found for found, tensor in pairs if tensor.requires_grad)


class _Job:
    """A call to `call_opaque`. It keeps the shapes of its trees, and none of their tensors."""

    def __init__(self, backend: Backend, fn: Callable[..., Any], args: Any, gradient: Any) -> None:
        self.backend, self.fn, self.gradient = backend, fn, gradient
        self.args = tree_map(lambda _: ..., args)
        self.result: Any = None


class _Solve(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def forward(job: _Job, *tensors: Array) -> tuple[Array, ...]:
        result = job.backend.call(job.fn, *with_leaves(job.args, [t.detach() for t in tensors]))
        job.result = tree_map(lambda _: ..., result)
        return tuple(leaves(result))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.job, *tensors = inputs
        if callable(ctx.job.gradient):
            ctx.save_for_backward(*tensors, *output)

    @staticmethod
    def backward(ctx: Any, *cotangents: Array) -> tuple[Array | None, ...]:
        job = ctx.job
        if not callable(job.gradient):
            raise no_gradient(job.gradient)
        args, result = with_leaves((job.args, job.result), ctx.saved_tensors)
        pairs = zip(cotangents, leaves(result), strict=True)
        filled = with_leaves(result, (value if given is None else given for given, value in pairs))
        found = job.backend.call_opaque(job.gradient, args, result, filled, gradient=HIGHER_ORDER)
        wanted = zip(leaves(found), ctx.needs_input_grad[1:], strict=True)
        return None, *(gradient if needed else None for gradient, needed in wanted)
