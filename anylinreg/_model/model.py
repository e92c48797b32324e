"""`LinearModel`: what every solver returns and every analysis reads."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import field
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backends import (
    STATIC,
    Array,
    ArrayLike,
    backend_of,
    is_dask,
    maybe,
    public,
    record,
    tree_map,
    updated,
)
from .._backends.dask import map_blocks
from .._compress.compressed import Compressed, select
from .._compress.levels import matching
from .._compress.sources import as_compressed
from .._compress.totals import Line
from .._errors import counted, require_memory
from .._inputs.arrays import as_array, as_sparse, home_of, is_plain, require_together
from .._inputs.categories import design_matrix, used_rows
from .._inputs.layout import Feature, Layout, scalar_if_0d
from .._inputs.options import RowLabels
from .._inputs.problem import named_columns, read_features, read_problem, result_dtype
from .._matrix.batches import with_batch
from .._matrix.elementary import as_column
from .._matrix.matrix import Dense, Matrix, dense
from .._objective.losses import AnyLoss, Custom, Loss, Squared
from .anchor import Anchor, is_far
from .display import describe_model, model_html
from .effects import Absorbed, Category, Effects, effects_on_rows, given_again
from .instruments import Instruments
from .moving import moved_model
from .origin import Origin, own_entries
from .prediction import predict, predict_each, residuals, residuals_each
from .scoring import score_compressed, score_rows

_SPELLINGS = {
    **{f"{name}_": name for name in ("coef", "intercept", "rank")},
    **dict.fromkeys(("params", "weight", "weights", "slope", "coefficients"), "coef"),
    "bias": "intercept",
    "feature_names_in_": "feature_names",
}
"""Ours, for the names that other libraries use."""


@record
class InferenceStatistics:
    """What classical inference needs of an unpenalised least-squares fit."""

    compressed: Compressed
    residual: Array
    """(..., 1, k): the weighted root mean square of the residuals."""
    absorbed: Absorbed | None = field(default=None, metadata=STATIC)
    """If set, the rest is of what the effects left of X and y."""
    y_spread: Array | None = None
    """(1, k): then, that of y itself."""
    instruments: Instruments | None = None
    """If set, `compressed` is of the second stage, and `residual` is that of X itself."""


@record
class History:
    """The course of a descent, which is `model.history`. Entry 0 of each array is the start.

    Attributes
    ----------
    loss : array of shape (n_epochs + 1, ...)
        The whole objective, penalties included, by epoch and then by problem and target.
    n_epochs : int
        How many epochs ran.
    coef, intercept : arrays or None
        With `GradientDescent(keep_path=True)`, their values at each epoch.

    Examples
    --------
    >>> solver = alr.GradientDescent(learning_rate=0.1, max_epochs=2, tol=0)
    >>> alr.fit([0, 1, 2, 3], [1, 3, 5, 7], solver=solver).history.loss.round(1)
    array([21. ,  0.5,  0. ])
    """

    loss: Array
    n_epochs: int | Array
    coef: Array | None = None
    intercept: Array | None = None


@record
class LinearModel:
    """The immutable model `y = X @ coef + intercept`. `fit` returns one.

    Leading axes are independent problems. `model[i]` and `len(model)` go along the first.

    Parameters
    ----------
    coef : float, or array of shape (p,) or (..., p, k)
        The coefficients of a model that you build by hand. For 1-D x and k targets, shape (k,).
    intercept : float or array of shape (..., k), default 0

    Attributes
    ----------
    coef : array of shape (..., p) or (..., p, k)
        Without the p axis for a model of 1-D x.
    intercept : array of shape (...) or (..., k)
    rank : array of shape (...), or None
        The rank of X, not counting the intercept. None if every target has a penalty, there are
        bounds, or a sparse X was solved by iteration.
    n_rows : array of shape (...)
        The number of rows of positive weight.
    converged : array of shape (...)
        Whether the minimum was reached.
    history : History or None
        The loss at each epoch, if gradient descent fitted the model.
    l1, l2 : float or array
        The penalties.
    effects : dict
        The fixed effects of each category in `absorb`.
    penalty_weights : array of shape (..., p) or (..., p, k), or None
    bounds : pair of arrays of shape (..., p), or None
        The lower and the upper bounds. A missing bound is infinite.

    Raises
    ------
    ValueError
        If the shapes of `coef` and `intercept` do not match.

    Examples
    --------
    >>> alr.LinearModel([2, -1], 5).predict([[1, 1], [3, 0]])
    array([ 6., 11.])
    """

    coef: Array
    intercept: Array
    rank: Array | None = None
    n_rows: Array | None = None
    converged: Array | None = None
    history: History | None = None
    l1: Array | float = 0.0
    l2: Array | float = 0.0
    penalty_weights: Array | None = None
    bounds: tuple[Array, Array] | None = None
    _loss: AnyLoss = field(default_factory=Squared)
    _anchor: Anchor | None = None
    _statistics: InferenceStatistics | None = None
    _effects: tuple[Array, ...] = ()
    """(..., levels, k) for each category, in the widest float."""
    _categories: tuple[Category, ...] = field(default=(), metadata=STATIC)
    _origin: Origin | None = field(default=None, metadata=STATIC)
    _dropped: Array | None = None
    """With missing="drop": how many rows were given, less `n_rows`."""
    _layout: Layout = field(default=Layout(), metadata=STATIC)
    _fit_intercept: bool = field(default=True, metadata=STATIC)
    _missing: str = field(default="raise", metadata=STATIC)
    _aliased: tuple[int, ...] = field(default=(), metadata=STATIC)
    """The columns of a formula that were dropped as collinear."""

    def __init__(self, coef: ArrayLike, intercept: ArrayLike = 0.0) -> None:
        home = home_of(coef, intercept)
        arrays = as_array(coef, "coef", home), as_array(intercept, "intercept", home)
        require_together(coef=arrays[0], intercept=arrays[1])
        backend = backend_of(arrays[0])
        other = arrays[0] if is_plain(intercept) else arrays[1]  # a plain number never promotes
        dtype = result_dtype(backend, arrays[0].dtype, other.dtype)
        coef, intercept = (backend.cast(array, dtype) * 1 for array in arrays)  # copies
        if coef.ndim >= 2 and intercept.ndim == 0:
            intercept = intercept + backend.xp.zeros_like(coef[..., 0, :])
        shape, given = tuple(coef.shape), tuple(intercept.shape)
        layout = Layout(feature_axis=len(shape) > len(given), target_axis=bool(given))
        if layout.feature_axis and layout.target_axis:
            matches = given == shape[:-2] + shape[-1:]
        else:
            matches = given == shape[: len(given)] and len(given) <= 1
        if not matches:
            raise ValueError(
                f"coef has shape {shape} and intercept {given}. Pass coef (p,) with one "
                "intercept, or coef (..., p, k) with intercept (..., k)."
            )
        vars(self).update(vars(new_model(coef, intercept, layout)))

    @property
    def loss(self) -> Loss:
        """The loss that was minimised. For `Huber()`, it has the `delta` that was found."""
        return self._loss.given() if isinstance(self._loss, Custom) else self._loss

    @property
    def effects(self) -> dict[Hashable, Effects]:
        """The fixed effects: `labels` and `values` for each category, by name or else position.

        Over the rows of the fit, each category's effects have a weighted mean of 0. Without an
        intercept, the one with the most levels holds the constant.
        """
        cast = functools.partial(backend_of(self.coef).cast, dtype=self.coef.dtype)
        pairs = zip(self._categories, self._effects, strict=True)
        return {
            c.name: Effects(c.labels, self._layout.per_row(cast(values))) for c, values in pairs
        }

    @property
    def formula(self) -> str | None:
        """The text of the formula, if the fit was given one."""
        return None if self._layout.formula is None else self._layout.formula.text

    @property
    def feature_names(self) -> tuple[Hashable, ...] | None:
        """The name of each coefficient, if X was a frame."""
        return self._layout.feature_names

    @property
    def target_names(self) -> tuple[Hashable, ...] | None:
        """The name of each target, if y was a frame or a named series."""
        return self._layout.target_names

    @property
    def _batch(self) -> tuple[int, ...]:
        return tuple(self.intercept.shape[: self.intercept.ndim - self._layout.target_axis])

    @property
    def _line(self) -> Line:
        layout = self._layout
        return layout.canonical_coef(self.coef), layout.canonical_per_target(self.intercept)

    @property
    def _instruments(self) -> Instruments | None:
        return None if self._statistics is None else self._statistics.instruments

    def _as_fitted(self, X: Matrix) -> Matrix:
        """With zeros in the columns that were dropped as collinear."""
        return X.without(np.isin(np.arange(X.shape[-1]), self._aliased)) if self._aliased else X

    def _needed_anchor(self) -> Anchor | None:
        """The anchor, unless the data lay so near the origin that it would only cost time."""
        if self._anchor is None:
            return None
        far = backend_of(self.coef).call(
            is_far, self._layout.canonical_coef(self.coef), self._anchor
        )
        return self._anchor if maybe(far) else None

    @public
    def predict(
        self,
        X: ArrayLike,
        *,
        absorb: RowLabels | None = None,
        groups: RowLabels | None = None,
        rowwise: bool = False,
    ) -> Array:
        """Predict `X @ coef + intercept`, as precisely as the dtype of y allows.

        Parameters
        ----------
        X : array, sparse matrix, list or frame of shape (..., m, p)
            Leading axes broadcast against the model's. A model of 1-D x takes a number or
            (..., m). A frame's columns are matched by name, if the model has names.
        absorb : optional
            For a model with fixed effects, the labels of the rows, as for `fit`. Leave it out if X
            is a frame that has those columns. The prediction includes the effects.
        groups : optional
            For a model of `fit_groups`: the label of each row, or the names of those columns. Each
            row is then predicted by its own group's fit, and the result has no leading axis.
        rowwise : bool, default False
            For a model of `fit_rolling`: predict row i by window i alone.

        Returns
        -------
        array of shape (..., m) or (..., m, k)
            NaN for a row that has a missing value, or a level that only dropped rows had in the
            fit. For Dask data, a lazy collection.

        Raises
        ------
        ValueError, TypeError
            If X lacks a column, has a level that the fit did not see, or is in another library.

        Warns
        -----
        RankWarning
            If no rows of the fit connect the absorbed levels of a row. Its prediction is NaN.

        Examples
        --------
        >>> alr.fit([0, 1, 2], [1, 3, 5]).predict([10, 20])
        array([21., 41.])
        """
        if absorb is not None and (groups is not None or rowwise or is_dask(X)):
            raise ValueError(
                "absorb is for a model with fixed effects and rows in memory. With Dask, keep the "
                "labels as columns of the frame; with groups or rowwise, leave absorb out."
            )
        if groups is not None or rowwise:
            return self._predict_each(X, groups)
        if is_dask(X):
            return self._lazily(self.predict, X)
        backend, layout, given = backend_of(self.coef), self._layout, None
        if self._categories or absorb is not None:
            X, given = given_again(self, X, absorb)
        matrix, has_rows = self._read(X)
        targets = self.intercept.shape[-1] if layout.target_axis else 1
        count = math.prod(self._broadcast(tuple(matrix.shape[:-2]))) * matrix.shape[-2] * targets
        size = count * backend.kind(self.coef.dtype)[1] // 8
        require_memory(backend, size, "The prediction", "Predict fewer rows at a time.")
        shaped = functools.partial(predict, layout=layout, has_rows=has_rows)
        found = backend.call(shaped, self.coef, self.intercept, self._needed_anchor(), matrix)
        if given is None:
            return found
        effects = effects_on_rows(self._categories, self._effects, given, matrix)
        return found + backend.cast(
            layout.per_row(effects) if has_rows else layout.per_target(effects), found.dtype
        )

    @public
    def score(
        self,
        X: ArrayLike | Compressed,
        y: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        *,
        absorb: RowLabels | None = None,
    ) -> Array:
        """R² of the predictions for some rows.

        Parameters
        ----------
        X, y, weights
            As for `fit`. You can pass a `Compressed` in place of all three. A model of a formula
            takes the frame alone.
        absorb : optional
            As for `predict`.

        Returns
        -------
        array of the shape of `intercept`

        Raises
        ------
        ValueError, TypeError
            If the data do not match the model, or have NaN and the fit had `missing="raise"`.

        Warns
        -----
        RuntimeWarning
            If a target is constant. Its R² is NaN.

        Examples
        --------
        >>> print(alr.LinearModel(2, 1).score([0, 1, 2], [1, 3, 6]).round(3))
        0.921
        """
        if self._categories or absorb is not None:
            return self._score_with_effects(X, y, weights, absorb)
        if (compressed := as_compressed(X, y, weights, self._missing)) is not None:
            require_together(model=self.coef, X=compressed.factor)
            compressed = matching(compressed, self._layout)
            self._require_columns(compressed.factor.shape[-1], compressed.targets.shape[-1])
            return self._layout.per_target(score_compressed(compressed, self._line, self._anchor))
        rows, layout = self._read_rows(X, y, weights)
        anchor = self._anchor if rows.y.large else self._needed_anchor()
        return self._layout.per_target(score_rows("r2", rows, (self._line, anchor), layout))

    @public
    def residuals(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        absorb: RowLabels | None = None,
        groups: RowLabels | None = None,
        rowwise: bool = False,
    ) -> Array:
        """`y - predict(X)`, without the rounding that forming the prediction would bring.

        Parameters
        ----------
        X, y
            As for `fit`. A model of a formula takes the frame alone.
        absorb, groups, rowwise : optional
            As for `predict`.

        Returns
        -------
        array of the shape of `predict(X)`
            NaN for a row that has a missing value. For Dask data, a lazy collection.

        Raises
        ------
        ValueError, TypeError
            If the data do not match the model.

        Examples
        --------
        >>> alr.LinearModel(2, 1).residuals([0, 1, 2], [1, 3, 6])
        array([0., 0., 1.])
        """
        backend, given, each = backend_of(self.coef), None, groups is not None or rowwise
        if (is_dask(X) or is_dask(y)) and absorb is None and not each:
            return self._lazily(self.residuals, X, y)
        if self._categories or absorb is not None:
            X, given = given_again(self, X, absorb)
        if each:
            X, groups = self._own_groups(X, groups)
        rows = updated(self, _missing="drop")._read_rows(X, y, None, predicting=True).rows
        effects = given and effects_on_rows(
            self._categories, self._effects, given, rows.X, ~rows.deleted()
        )
        rows = updated(rows, drop_missing=False)
        if each:
            entries = self._own_entries(groups, rows.X)
            found = backend.call(residuals_each, rows, self._line, self._anchor, entries)
        else:
            found = backend.call(residuals, rows.for_products(), self._line, self._anchor, effects)
        return self._layout.per_row(found)

    def to(
        self, xp: ModuleType | None = None, device: object = None, dtype: object = None
    ) -> LinearModel:
        """Move the model to another library, device or dtype. What is None stays as it is.

        Parameters
        ----------
        xp : module, optional
            `numpy`, `torch`, `jax.numpy`, or another library of the array API standard.
        device : optional
            A device of that library. In another library, the default is its default device.
        dtype : dtype or str, optional
            A float type for the coefficients.

        Returns
        -------
        LinearModel

        Raises
        ------
        TypeError
            If the library has no such float on that device.

        Examples
        --------
        >>> import torch
        >>> alr.LinearModel([2, -1], 5).to(torch, dtype=torch.float32).coef
        tensor([ 2., -1.])
        """
        return moved_model(self, xp, device, dtype)

    def to_module(self) -> Any:
        """The model as a layer of a network.

        Returns
        -------
        torch.nn.Linear
            With its own copy of the coefficients, in their dtype and on their device. It maps
            (..., p) to (..., k), where one feature or one target is an axis of size 1.

        Raises
        ------
        ValueError
            If the model has leading axes or fixed effects.

        Examples
        --------
        >>> alr.LinearModel([2, -1], 5).to_module()
        Linear(in_features=2, out_features=1, bias=True)
        """
        import torch

        from .._backends.torch import linear_layer

        if self._batch:
            raise ValueError(
                f"A layer holds one fit, but this model has leading axes {self._batch}. Pick one "
                "with model[i]."
            )
        if self._categories:
            raise ValueError(
                "A linear layer has no fixed effects. Keep the category as a column of X, or add "
                "model.effects to the layer's output yourself."
            )
        return linear_layer(*updated(self, _statistics=None).to(torch)._line)

    if not TYPE_CHECKING:  # a type checker should still report unknown names

        def __getattr__(self, name: str) -> Any:
            own = _SPELLINGS.get(name)
            advice = f" Write model.{own}." if own else ""
            raise AttributeError(f"LinearModel has no attribute {name!r}.{advice}")

    def __getitem__(self, index: Any) -> LinearModel:
        """The models at `index` along the leading axis."""
        model = select(updated(self, history=None), self._batch, index)
        history = self.history and select(self.history, self._batch, index, skip=1)
        origin = self._origin and self._origin[index[0] if isinstance(index, tuple) else index]
        return tree_map(scalar_if_0d, updated(model, history=history, _origin=origin))

    def __len__(self) -> int:
        if not self._batch:
            raise TypeError("This model has no leading axis, so it has no length.")
        return self._batch[0]

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return describe_model(self)

    def _repr_html_(self) -> str:
        return model_html(self)

    def _score_with_effects(self, X: Any, y: Any, weights: Any, absorb: Any) -> Array:
        X, given = given_again(self, X, absorb)
        (rows, layout), backend = self._read_rows(X, y, weights), backend_of(self.coef)
        effects = effects_on_rows(
            self._categories, self._effects, given, rows.X, ~rows.deleted(), predicting=False
        )
        shaped = functools.partial(predict, layout=self._layout, has_rows=True)
        line = backend.call(shaped, self.coef, self.intercept, self._needed_anchor(), rows.X)
        found = effects + backend.cast(
            line if self._layout.target_axis else line[..., None], backend.widest_float
        )
        rows = tree_map(functools.partial(with_batch, self._batch), updated(rows, X=Dense(found)))
        layout = Layout(layout.target_axis, layout.target_axis)
        return self._layout.per_target(
            score_rows("r2", rows, None, layout, ("The prediction", "y"))
        )

    def _with_statistics(self) -> LinearModel:
        """With the factors of its windows, if those were put off."""
        origin, backend = self._origin, backend_of(self.coef)
        if origin is None or origin.refit is None or origin.entries is None:
            return self
        again = origin.refit.model[origin.entries if origin.entries.ndim else int(origin.entries)]
        return updated(self, _statistics=again.to(backend.xp, backend.device)._statistics)

    def _predict_each(self, X: Any, groups: Any) -> Array:
        X, groups = self._own_groups(X, groups)
        matrix = self._read(X)[0]
        shaped = functools.partial(predict_each, layout=self._layout)
        arrays = self.coef, self.intercept, self._needed_anchor()
        return backend_of(self.coef).call(
            shaped, *arrays, matrix, self._own_entries(groups, matrix)
        )

    def _own_groups(self, X: Any, groups: Any) -> tuple[Any, Any]:
        """X without the columns that `groups` names, and the labels of its rows."""
        if self._origin is None:
            raise ValueError(
                "Only a model of fit_groups takes groups, and of fit_rolling rowwise. Leave them "
                "out."
            )
        X, (groups,) = named_columns(X, None, self._layout, groups=groups)
        return X, groups

    def _own_entries(self, groups: Any, X: Matrix) -> Array:
        """A column with the position of each row's own fit."""
        assert self._origin is not None
        if len(X.shape) > 2:
            raise ValueError(f"X has shape {X.shape}. Pass one table, with no leading axes.")
        return backend_of(self.coef).from_host(own_entries(self._origin, groups, X)[:, None])

    def _lazily(self, method: Callable[..., Array], X: Any, y: Any = None) -> Array:
        if self._batch:
            raise ValueError("Dask data take one model at a time. Pick one with model[i].")
        if getattr(X, "ndim", 0) == 2 and not hasattr(X, "columns"):
            self._require_columns(X.shape[1])
        shape = tuple(self.intercept.shape)
        return map_blocks(method, X, y, shape, self.coef.dtype, self.target_names)

    def _read(self, X: Any, on_host: bool = False) -> tuple[Matrix, bool]:
        """X as (..., m, p), and whether it came with a row axis. Lists may stay `on_host`."""
        layout = self._layout
        table = read_features(X, layout)
        if table is None and type(X) is not np.ndarray and (matrix := as_sparse(X)):
            require_together(model=self.coef, X=matrix.like.values)
            self._require_columns(matrix.shape[-1])
            return matrix, True
        if table is None:
            stays = on_host and is_plain(X)
            X = as_array(X, "X", None if stays else backend_of(self.coef))
            require_together(model=self.coef, X=None if stays else X)
            shape = tuple(X.shape)
        else:
            require_together(model=self.coef, X=np.empty(0))
            shape = table.shape
            features = layout.features or tuple(Feature(c.name) for c in table.columns)
            X = design_matrix(table, features, used_rows(table, None, None, drop=True)).compact()
        if table is None and not layout.feature_axis:
            return dense(as_column(X) if shape else X[None, None]), bool(shape)
        if table is None and len(shape) < 2:
            raise ValueError(
                f"X has shape {shape}, but this model needs (m, {self._line[0].shape[-2]}). "
                "For one row pass X[None, :], and for one column X[:, None]."
            )
        self._require_columns(X.shape[-1])
        return X if table else dense(X), True

    def _read_rows(self, X: Any, y: Any, weights: Any, predicting: bool = False) -> Any:
        """A problem whose columns are this model's."""
        fitted, home = self._layout, backend_of(self.coef)
        problem = read_problem(
            X, y, weights, self._missing, fitted=fitted, home=home, predicting=predicting
        )
        require_together(model=self.coef, y=problem.rows.y.values)
        self._require_columns(*problem.rows.sizes[1:])
        self._broadcast(problem.rows.batch)
        return problem

    def _require_columns(self, p: int, k: int | None = None) -> None:
        layout, shape = self._layout, tuple(self.coef.shape)
        targets = shape[-1] if layout.target_axis else 1
        features = shape[-1 - layout.target_axis] if layout.feature_axis else 1
        for name, got, expected in (("X", p, features), ("y", k, targets)):
            if got not in (None, expected):
                raise ValueError(
                    f"{name} has {counted(got, 'column')}, but the model has {expected}. Pass "
                    "the columns that it was fitted on, in the same order."
                )

    def _broadcast(self, batch: tuple[int, ...]) -> tuple[int, ...]:
        try:
            return np.broadcast_shapes(batch, self._batch) if batch else self._batch
        except ValueError:
            raise ValueError(
                f"X has leading axes {batch}, which do not broadcast against the model's "
                f"{self._batch}. Pass one X for each problem, or one for all."
            ) from None


def new_model(coef: Array, intercept: Array, layout: Layout, **fields: Any) -> LinearModel:
    """A model from arrays in the caller's shapes, unchecked."""
    model = object.__new__(LinearModel)
    vars(model).update(_DEFAULTS, coef=coef, intercept=intercept, _layout=layout, **fields)
    return model


_DEFAULTS = {name: spec.default for name, spec in vars(LinearModel)["__dataclass_fields__"].items()}
_DEFAULTS["_loss"] = Squared()
