"""Re-code the columns of a `Compressed`, as going back to its frame would."""

import dataclasses

import numpy as np

from .._backends import updated
from .._errors import listed
from .._inputs.categories import unseen_levels
from .._inputs.layout import Feature, Layout
from .._matrix.factoring import triangular
from .compressed import Compressed


def with_observed_levels(compressed: Compressed, intercept: bool) -> Compressed:
    """Drop the levels that no row had, and choose references as a fit on the rows does."""
    features, formula = [], compressed.layout.formula
    intercept = intercept and (formula is None or formula.intercept)
    for feature in compressed.layout.features or ():
        if feature.levels is not None:
            feature = Feature(feature.name, _observed(compressed, feature), intercept)
            intercept = True  # without one, the first category has played its part
        features.append(feature)
    return _recoded(compressed, tuple(features)) if features else compressed


def matching(compressed: Compressed, fitted: Layout) -> Compressed:
    """The same data with a model's columns and levels, matched by name."""
    layout = compressed.layout
    if fitted.target_names and layout.target_names and fitted.target_names != layout.target_names:
        raise ValueError(
            f"The model's targets are {listed(fitted.target_names)}, but y has "
            f"{listed(layout.target_names)}. Pass them in the same order."
        )
    if not (fitted.features and layout.features):
        return compressed
    mine = {feature.name: feature for feature in layout.features}
    for wanted in fitted.features:
        if wanted.name not in mine or (wanted.levels is None) != (mine[wanted.name].levels is None):
            kind = "numeric" if wanted.levels is None else "categorical"
            raise ValueError(
                f"X lacks the {kind} column {wanted.name!r}, which the model was fitted on. Add it."
            )
        seen = _observed(compressed, mine[wanted.name]) if wanted.levels else ()
        if unseen := [level for level in seen if level not in (wanted.levels or ())]:
            raise unseen_levels(wanted.name, unseen)
    return _recoded(compressed, fitted.features)


def _coded(feature: Feature) -> tuple[object, ...]:
    """The level of each of a feature's columns; None for a numeric one."""
    return (None,) if feature.levels is None else feature.levels[feature.has_reference :]


def _formulas(compressed: Compressed) -> dict[tuple[object, object], tuple[slice, float]]:
    """Each (column, level) as a run of coded columns and a sign. A reference is 1 - the rest."""
    formulas: dict[tuple[object, object], tuple[slice, float]] = {}
    start = 0
    for feature in compressed.layout.features or ():
        coded = _coded(feature)
        for j, level in enumerate(coded, start):
            formulas[feature.name, level] = slice(j, j + 1), 1.0
        if feature.levels and feature.has_reference:
            formulas[feature.name, feature.levels[0]] = slice(start, start + len(coded)), -1.0
        start += len(coded)
    return formulas


def _observed(compressed: Compressed, feature: Feature) -> tuple[object, ...]:
    means, weights = map(compressed.backend.to_host, (compressed.x_mean[0], compressed.weight))
    means = means[weights[..., 0] > 0]  # a row for each fold that has any rows
    formulas, rounding_error = _formulas(compressed), 64 * np.finfo(means.dtype).eps

    def occurs(level: object) -> bool:
        columns, sign = formulas[feature.name, level]
        shares = means[:, columns].sum(axis=1)
        return bool(np.any(shares > 0 if sign > 0 else 1 - shares > rounding_error))

    return tuple(filter(occurs, feature.levels or ()))


def _recoded(compressed: Compressed, features: tuple[Feature, ...]) -> Compressed:
    if features == compressed.layout.features:
        return compressed
    backend, formulas = compressed.backend, _formulas(compressed)
    keys = [(feature.name, level) for feature in features for level in _coded(feature)]
    mix, constant = np.zeros((compressed.factor.shape[-1], len(keys))), np.zeros((1, len(keys)))
    for j, key in enumerate(keys):
        columns, sign = formulas.get(key, (slice(0), 1.0))
        mix[columns, j], constant[0, j] = sign, sign < 0
    shares = abs(mix) / np.maximum(abs(mix).sum(axis=0), 1)
    mix, constant, shares = (
        backend.from_host(v, backend.widest_float) for v in (mix, constant, shares)
    )

    def recode() -> Compressed:
        factor, targets, leftover = triangular(
            compressed.factor @ mix, compressed.targets, compressed.leftover
        )
        return updated(
            compressed,
            factor=factor,
            targets=targets,
            leftover=leftover,
            x_mean=(constant + compressed.x_mean[0] @ mix, compressed.x_mean[1] @ mix),
            rounding=compressed.rounding @ shares,
            layout=dataclasses.replace(compressed.layout, features=features),
        )

    return backend.call(recode)
