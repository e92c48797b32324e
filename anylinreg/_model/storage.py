"""`save` and `load`: one .npz file with a format version, and no pickle."""

import contextlib
import dataclasses
import json
import os
import shutil
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._backends import NUMPY, updated
from .._compress.compressed import Compressed
from .._inputs.formulas.learnt import from_version_2
from .._inputs.layout import Feature, Formula, Layout, scalar_if_0d
from .._inputs.levels import as_levels, in_numpy
from .._inputs.options import require_flag
from .._objective.losses import Huber, Quantile, Squared
from .anchor import Anchor
from .effects import Absorbed, Category
from .instruments import Instruments, Roles
from .model import History, InferenceStatistics, LinearModel, new_model
from .origin import Origin

VERSION = 3
"""Versions 2 and 3 added entries. Version 3 also changed what a formula keeps."""

# These names are the format. To change or drop one takes a new version, and a migration in `load`.
_MODEL = ("coef", "intercept", "rank", "n_rows", "converged", "l1", "l2")
_SETTINGS = ("fit_intercept", "missing")
_HISTORY = ("loss", "n_epochs", "coef", "intercept")
_STATISTICS = ("factor", "targets", "leftover", "weight", "log_weight", "rounding", "eps", "error")
_PAIRS = ("x_mean", "y_mean", "count")
_ANCHOR = ("anchor.x", "anchor.y", "anchor.spread")
_LOSSES = {"squared": Squared, "huber": Huber, "quantile": Quantile}

_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError
)  # fmt: skip


def save(obj: LinearModel | Compressed, path: str | os.PathLike[str]) -> None:
    """Write a model or a `Compressed` to one .npz file, without pickle.

    Parameters
    ----------
    obj : LinearModel or Compressed
        Of any library. Names, levels, history and what `infer` needs are all kept.
    path : str or path
        Exactly where to write. An old file is replaced only once the new one is whole.

    Raises
    ------
    TypeError
        If the model has a loss of your own, or a column name that is not text or a number.
    OSError
        If the file cannot be written.

    Examples
    --------
    >>> alr.save(alr.fit([0, 1, 2], [1, 3, 5]), "line.npz")
    """
    if not isinstance(obj, LinearModel | Compressed):
        raise TypeError(
            "save takes a LinearModel or a Compressed, and then the path; got "
            f"{type(obj).__name__}."
        )
    obj = obj.to(np)
    if isinstance(obj, LinearModel):
        (header, values), layout = _model_entries(obj._with_statistics()), obj._layout
    else:
        (header, values), layout = _compressed_entries(obj), obj.layout
    # Plain numbers go in the header, so that they come back as they were.
    numbers = {name: value for name, value in values.items() if type(value) in (int, float)}
    arrays = {name: v for name, v in values.items() if v is not None and name not in numbers}
    header |= {"format": "anylinreg", "version": VERSION}
    header["layout"] = _plain_layout(layout)
    header |= {"numbers": numbers, "entries": [*arrays]}
    text = json.dumps(header, default=_plain_name)

    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot save to {path}: it is a folder or a device. Name a file.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                _copy_access(target, draft)
            np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except FileNotFoundError:
        raise FileNotFoundError(
            f"Cannot save to {path}: its folder does not exist. Create it first."
        ) from None
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], trust_formula: bool = False) -> LinearModel | Compressed:
    """Read what `save` wrote, in this release or an earlier one.

    Parameters
    ----------
    path : str or path
    trust_formula : bool, default False
        A formula is Python code, so the loaded model runs it on a frame only if this is true.
        Everything else in the file works either way.

    Returns
    -------
    LinearModel or Compressed
        With NumPy arrays. `.to(xp, device)` moves it to another library.

    Raises
    ------
    ValueError
        If the file is damaged, was not written by `save`, or comes from a later release.

    Examples
    --------
    >>> alr.save(alr.fit([0, 1, 2], [1, 3, 5]), "line.npz")
    >>> print(alr.load("line.npz").coef)
    2.0
    """
    trusted = require_flag(trust_formula, "trust_formula")
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                header = json.loads(_entry(stored, "header").tobytes())
                if header["format"] != "anylinreg":
                    raise KeyError("format")
                if header["version"] <= VERSION:
                    _require_whole(file, stored, header)
                    values = {name: scalar_if_0d(_entry(stored, name)) for name in stored.files}
                    if formula := header["layout"].get("formula"):
                        formula["trusted"] = trusted
                        if header["version"] == 2:
                            n = _rows_read(header, values | header["numbers"])
                            names = [each["name"] for each in header["layout"]["features"]]
                            old = formula["learnt"], formula["text"]
                            formula["learnt"] = from_version_2(*old, n, names)
                    read: Any = {"model": _read_model, "compressed": _read_compressed}
                    return read[header["kind"]](header, values | header["numbers"])
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is not a file that anylinreg saved, or is truncated or damaged. Save or "
                "copy it again."
            ) from error
    raise ValueError(
        f"{path} has format version {header['version']}, and this release reads up to {VERSION}. "
        "Upgrade anylinreg."
    )


def _rows_read(header: dict[str, Any], values: dict[str, Any]) -> int:
    """How many rows of its frame the fit used. Groups share them out, and each ends a window."""
    counts = np.ravel(values["n_rows"] if "n_rows" in values else values["count"][0])
    unit = header.get("origin", {}).get("unit")
    return int({"group": counts.sum(), "window": len(counts)}.get(unit, counts.max(initial=0)))


def _entry(stored: Any, name: str) -> np.ndarray:
    """NumPy gives the bytes of an entry that does not start as an array does."""
    if not isinstance(array := stored[name], np.ndarray):
        raise ValueError(f"{name} is not an array")
    return array


def _copy_access(old: Path, new: Path) -> None:
    """Give a file, before it holds anything, the permissions of the one that it will replace."""
    shutil.copystat(old, new)
    for user, group in ((-1, old.stat().st_gid), (old.stat().st_uid, -1)):
        with contextlib.suppress(AttributeError, PermissionError):  # Windows; not ours to give
            os.chown(new, user, group)


def _require_whole(file: BinaryIO, stored: Any, header: dict[str, Any]) -> None:
    """A zip file with a damaged directory still opens, less some entries. And NumPy leaves the
    checksum of an entry unread, if damage has made its shape smaller."""
    file.seek(-12, os.SEEK_END)
    count = int.from_bytes(file.read(2), "little")  # by the zip file's closing record
    lost = set(header.get("entries", ())) - set(stored.files)
    if count != len(stored.files) or lost or stored.zip.testzip():
        raise ValueError("some entries are missing or damaged")


def _require_shapes(values: dict[str, Any], shapes: dict[str, tuple[int, ...]]) -> None:
    for name, shape in shapes.items():
        if np.shape(values[name]) != shape:
            raise ValueError(f"{name} has shape {np.shape(values[name])}, not {shape}")


def _plain_layout(layout: Layout) -> dict[str, Any]:
    return dataclasses.asdict(layout) | {"dropped_levels": list(layout.dropped_levels.items())}


def _plain_name(name: object) -> object:
    if isinstance(name, np.integer | np.floating | np.bool_):
        return name.item()
    raise TypeError(
        f"Cannot save the column name {name!r}. Rename the columns to text or numbers, and fit "
        "again."
    )


def _compressed_entries(compressed: Compressed) -> tuple[dict[str, Any], dict[str, Any]]:
    values = {name: getattr(compressed, name) for name in _STATISTICS}
    values |= {name: np.stack(getattr(compressed, name)) for name in _PAIRS}
    header = {"kind": "compressed", "single": compressed.single, "missing": compressed.missing}
    return header, values


def _read_compressed(header: dict[str, Any], values: dict[str, Any]) -> Compressed:
    (*batch, m, p), k = values["factor"].shape, values["targets"].shape[-1]
    shapes = dict.fromkeys(("weight", "log_weight", "eps", "error"), (*batch, 1, 1))
    shapes |= {"targets": (*batch, m, k), "leftover": (*batch, 1, k), "rounding": (*batch, 1, p)}
    shapes |= {name: (2, *batch, 1, size) for name, size in zip(_PAIRS, (p, k, 1), strict=True)}
    _require_shapes(values, shapes)
    fields = {name: values[name] for name in _STATISTICS}
    fields |= {name: tuple(values[name]) for name in _PAIRS}
    fields |= {name: header[name] for name in ("single", "missing")}
    return Compressed(**fields, layout=_read_layout(header["layout"]))


def _model_entries(model: LinearModel) -> tuple[dict[str, Any], dict[str, Any]]:
    if type(model.loss) not in _LOSSES.values():
        raise TypeError(
            f"A file holds no code, so it cannot hold the loss {model._loss._name}. Save "
            "LinearModel(model.coef, model.intercept), which predicts the same from arrays."
        )
    header: dict[str, Any] = {}
    values: dict[str, Any] = {}
    if model._statistics is not None:
        header, values = _compressed_entries(model._statistics.compressed)
        values |= {"residual": model._statistics.residual, "y_spread": model._statistics.y_spread}
        header["absorbed"] = model._statistics.absorbed
    if (instruments := model._instruments) is not None:
        facts, arrays = _compressed_entries(instruments.compressed)
        layout = _plain_layout(instruments.compressed.layout)
        header["instruments"] = facts | {"layout": layout, "roles": instruments.roles}
        values |= {f"instruments.{name}": array for name, array in arrays.items()}
    header["aliased"] = model._aliased
    header["categories"] = [{"name": c.name, "in_frame": c.in_frame} for c in model._categories]
    for i, (category, effects) in enumerate(zip(model._categories, model._effects, strict=True)):
        values |= {
            f"effects.{i}.labels": _plain_labels(category.labels),
            f"effects.{i}.dropped": _plain_labels(category.dropped),
            f"effects.{i}.null": category.null,
            f"effects.{i}.values": effects,
        }
    header |= {"kind": "model", "loss": type(model.loss).__name__.lower()}
    header |= {name: getattr(model, f"_{name}") for name in _SETTINGS}
    values |= {name: getattr(model, name) for name in _MODEL}
    values |= {
        "penalty_weights": model.penalty_weights,
        "bounds": model.bounds and np.stack(model.bounds),
    }
    values["dropped"] = model._dropped
    if (origin := model._origin) is not None:
        header["origin"] = {"unit": origin.unit, "names": origin.names}
        values |= {f"origin.{i}": _plain_labels(each) for i, each in enumerate(origin.labels)}
    values |= {f"loss.{name}": value for name, value in vars(model.loss).items()}
    if (anchor := model._anchor) is not None:
        values |= dict(
            zip(_ANCHOR, (np.stack(anchor.x), np.stack(anchor.y), anchor.spread), strict=True)
        )
    if model.history is not None:
        values |= {f"history.{name}": getattr(model.history, name) for name in _HISTORY}
    return header, values


def _plain_labels(labels: np.ndarray) -> np.ndarray:
    """Python's objects as NumPy's dates or numbers, or else as the text that matches them."""
    if labels.dtype != object:
        return labels
    dates = [in_numpy(label) for label in labels.flat]
    if all(isinstance(date, np.datetime64 | np.timedelta64) for date in dates):
        return np.reshape(dates, labels.shape)
    levels = as_levels(labels.flat)
    typed = np.array(levels)
    exact = typed.dtype != object and typed.tolist() == levels
    return np.reshape(typed if exact else list(map(str, levels)), labels.shape)


def _read_model(header: dict[str, Any], values: dict[str, Any]) -> LinearModel:
    layout = _read_layout(header["layout"])
    coef = layout.canonical_coef(np.asarray(values["coef"]))
    _require_shapes(values, _model_shapes(values, layout, coef.shape))
    fields: dict[str, Any] = {name: values.get(name) for name in _MODEL[2:5]}
    fields |= {name: values[name] for name in _MODEL[5:]}
    fields |= {f"_{name}": header[name] for name in _SETTINGS}
    fields["penalty_weights"] = values.get("penalty_weights")
    fields["bounds"] = (*values["bounds"],) if "bounds" in values else None
    stored = list(enumerate(header.get("categories", ())))
    fields["_categories"] = tuple(_read_category(c, values, f"effects.{i}") for i, c in stored)
    fields["_effects"] = tuple(values[f"effects.{i}.values"] for i, _ in stored)
    shapes = [(*coef.shape[:-2], len(c.labels), coef.shape[-1]) for c in fields["_categories"]]
    _require_shapes(values, {f"effects.{i}.values": shape for i, shape in enumerate(shapes)})
    fields["_dropped"], fields["_aliased"] = values.get("dropped"), tuple(header.get("aliased", ()))
    if origin := header.get("origin"):
        labels = tuple(np.asarray(values[f"origin.{i}"]) for i in range(len(origin["names"])))
        fields["_origin"] = Origin(origin["unit"], _tuples(origin["names"]), labels)
    loss = _LOSSES[header["loss"]]()
    fields["_loss"] = updated(loss, **{name: values[f"loss.{name}"] for name in vars(loss)})
    if "history.n_epochs" in values or "history.loss" in values:
        course = (values[f"history.{name}"] for name in _HISTORY[:2])
        fields["history"] = History(*course, *(values.get(f"history.{n}") for n in _HISTORY[2:]))
    if "single" in header:
        compressed = _read_compressed(header, values)
        absorbed = header.get("absorbed") and Absorbed(*header["absorbed"])
        fields["_statistics"] = InferenceStatistics(
            compressed,
            values["residual"],
            absorbed,
            absorbed and values["y_spread"],
            _read_instruments(header, values),
        )
        if header["fit_intercept"]:  # the line passes through the means
            spread = NUMPY.column_norms(compressed.targets)
            fields["_anchor"] = Anchor(spread, compressed.x_mean, compressed.y_mean)
    if "anchor.x" in values:
        x, y, spread = (values[name] for name in _ANCHOR)
        fields["_anchor"] = Anchor(spread, (x[0], x[1]), (y[0], y[1]))
    return new_model(values["coef"], values["intercept"], layout, **fields)


def _read_instruments(header: dict[str, Any], values: dict[str, Any]) -> Instruments | None:
    if (stored := header.get("instruments")) is None:
        return None
    if formula := stored["layout"]["formula"]:
        formula["trusted"] = header["layout"]["formula"]["trusted"]
    arrays = {name: values[f"instruments.{name}"] for name in (*_STATISTICS, *_PAIRS)}
    return Instruments(_read_compressed(stored, arrays), Roles(*_tuples(stored["roles"])))


def _read_category(stored: dict[str, Any], values: dict[str, Any], key: str) -> Category:
    labels, null = values[f"{key}.labels"], values.get(f"{key}.null")
    _require_shapes(values, {} if null is None else {f"{key}.null": labels.shape})
    dropped = values.get(f"{key}.dropped", labels[:0])
    return Category(_tuples(stored["name"]), labels, stored["in_frame"], dropped, null)


def _model_shapes(
    values: dict[str, Any], layout: Layout, coef: tuple[int, ...]
) -> dict[str, tuple[int, ...]]:
    """The entries that must stand beside these, with the shapes that `coef` gives them."""
    *batch, p, k = coef
    shapes = {"intercept": (*batch, k) if layout.target_axis else (*batch,)}
    if {"rank", "n_rows", "converged", "factor"} & set(values):  # it was fitted
        shapes |= dict.fromkeys(("n_rows", "converged"), (*batch,))
    if "rank" in values or "factor" in values:
        shapes["rank"] = (*batch,)
    if "factor" in values:
        shapes |= {"residual": (*batch, 1, k), "rounding": (*batch, 1, p)}
    by_feature = (*batch, p) if layout.feature_axis else (*batch,)
    by_target = np.ndim(values.get("penalty_weights", 0)) > len(by_feature)
    optional = {"penalty_weights": by_feature + (k,) * by_target, "bounds": (2, *by_feature)}
    shapes |= {name: shape for name, shape in optional.items() if name in values}
    if "anchor.x" in values:
        shapes |= zip(_ANCHOR, [(2, *batch, 1, p), (2, *batch, 1, k), (*batch, 1, k)], strict=True)
    return shapes


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _read_layout(stored: dict[str, Any]) -> Layout:
    features = (
        None
        if stored["features"] is None
        else tuple(
            Feature(_tuples(f["name"]), _tuples(f["levels"]), f["has_reference"])
            for f in stored["features"]
        )
    )
    given = stored.get("formula")
    formula = given and Formula(
        given["text"],
        given["learnt"],
        given["intercept"],
        tuple(given["absorbed"]),
        given["trusted"],
        given.get("instruments", False),
    )
    return Layout(
        stored["feature_axis"],
        stored["target_axis"],
        features,
        _tuples(stored["target_names"]),
        formula,
        dict(_tuples(stored.get("dropped_levels", []))),
    )
