"""Solve for the effects of the minor categories, once the major one has been eliminated.

Their matrix is the Schur complement `among - linksᵀ diag(shrink) links`. Conjugate gradients need
only products with those tables. Where that is slow, the levels are poorly connected, and get a
better preconditioner.
"""

import math
from typing import Any

import numpy as np

from .._backends import NUMPY, Array, Backend
from .._matrix.batches import spans
from .._matrix.elementary import joined
from .._matrix.operator import with_values
from .._progress import log
from .._solvers.iterative.conjugate import Krylov, Operation, conjugate_gradients
from .._tolerances import KRYLOV_STEPS
from .multilevel import multilevel_inverse

SLOW_CURVATURE, SLOW_STEPS = 0.1, 300
"""Well-connected panels take about ten steps. A matrix that is cheap to form is formed once they
meet a smaller curvature than this, and any other only after so many steps."""
_MOST_FILL, _MOST_WORK = 4, 64
"""A matrix is cheap to form if, for each link, it has so many entries and so many terms."""
_FEW_LINKS = 16
"""Else the preconditioner leaves out the major levels with more links, which would fill it in."""


class Schur:
    """`links` tabulates the major levels against the minor ones, and `among` those against each
    other. `categories` has the number of levels of each minor category, and `parts` numbers the
    groups of minor levels whose mean effect no row determines."""

    def __init__(
        self,
        among: Any,
        links: Any,
        shrink: np.ndarray,
        categories: list[int],
        parts: np.ndarray,
        backend: Backend,
    ) -> None:
        from scipy import sparse

        self.among, self.links, self.shrink, self.backend = among, links, shrink, backend
        totals = among.diagonal()[:, None]
        members = sparse.csr_array((np.ones(len(parts)), (np.arange(len(parts)), parts)))
        weights = NUMPY.safe_divisor(members.T @ totals)
        self._members, self._sums = map(backend.sparse_from_host, (members, members.T))
        self._shares = backend.from_host(totals / weights[parts])

        diagonal = totals - with_values(links, links.data**2).T @ shrink
        moves = diagonal > 1e-13 * totals  # else the major category holds the whole level
        inverse = backend.from_host(moves / NUMPY.safe_divisor(diagonal))
        own, forward, backward = map(backend.sparse_from_host, (among, links, links.T))
        scale = backend.from_host(shrink)
        self._times: Operation = lambda x: own @ x - backward @ (scale * (forward @ x))
        self._precondition: Operation = lambda residual: inverse * residual
        self._is_cheap, self._is_multilevel = _is_cheap_to_form(links, categories), False

    def solve(self, sides: np.ndarray, enough: np.ndarray) -> tuple[np.ndarray, bool]:
        """The effects, with a mean of 0 in each part; and whether they converged."""
        backend, width = self.backend, self.backend.map_width()
        columns = spans(sides.shape[1], math.ceil(sides.shape[1] / width))

        def run(span: slice) -> Krylov:
            own = self._consistent(backend.from_host(np.ascontiguousarray(sides[:, span])))

            def allowed(_: Array, least: np.ndarray) -> np.ndarray:
                return enough[:, span] * np.sqrt(np.maximum(least, 1e-4))

            patience = (
                (KRYLOV_STEPS, 0.0)
                if self._is_multilevel
                else (SLOW_STEPS, SLOW_CURVATURE * self._is_cheap)
            )
            return conjugate_gradients(self._times, own, self._precondition, allowed, *patience)

        found = list(backend.map(run, columns))
        converged = all(each.done.all() for each in found)
        if converged or self._is_multilevel:
            effects = self._centred(joined([each.x for each in found], -1))
            return backend.to_host(effects), converged
        self._use_multilevel()
        return self.solve(sides, enough)

    def _use_multilevel(self) -> None:
        from scipy import sparse

        log.debug("multilevel preconditioner")
        few = np.flatnonzero(self._is_cheap | (np.diff(self.links.indptr) <= _FEW_LINKS))
        links = self.links[few]
        formed = (self.among - links.T.tocsr() @ (links * self.shrink[few]).tocsr()).tocsr()
        if self._is_cheap:
            self._times = self.backend.sparse_from_host(formed).__matmul__
        ridge = sparse.diags_array(1e-10 * NUMPY.safe_divisor(self.among.diagonal()))
        solve = multilevel_inverse((formed + ridge).tocsr(), self.backend)
        self._precondition = lambda residual: self._centred(solve(self._consistent(residual)))
        self._is_multilevel = True

    def _centred(self, effects: Array) -> Array:
        return effects - self._members @ (self._sums @ (self._shares * effects))

    def _consistent(self, sums: Array) -> Array:
        """Rounding must give no slope to the directions that no row determines."""
        return sums - self._shares * (self._members @ (self._sums @ sums))


def _is_cheap_to_form(links: Any, categories: list[int]) -> bool:
    """Each major level joins all the levels that it meets. That bounds the entries for each pair of
    categories, and so do their sizes."""
    belongs = np.repeat(np.eye(len(categories)), categories, axis=0)
    degrees = with_values(links, np.ones(links.nnz)) @ belongs
    products = degrees.T @ degrees
    entries = np.minimum(products, np.outer(categories, categories)).sum()
    return bool(entries <= _MOST_FILL * links.nnz and products.sum() <= _MOST_WORK * links.nnz)
