"""`save` and `load`: one .npz file with a format version, and no pickle."""

import dataclasses
import json
import os
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from ._backends import updated
from ._core.compressed import Compressed
from ._core.layout import Feature, Layout, scalar_if_0d
from ._core.losses import Huber, Quantile, Squared
from ._core.model import Evidence, History, LinearModel, new_model

VERSION = 1

# These names are the format. A change to them needs a new version, and a migration in `load`.
_MODEL = ("coef", "intercept", "rank", "n_rows", "converged", "l1", "l2")
_SETTINGS = ("fit_intercept", "missing")
_HISTORY = ("loss", "n_epochs", "coef", "intercept")
_STATISTICS = ("factor", "targets", "leftover", "weight", "log_weight", "rounding", "eps", "error")
_PAIRS = ("x_mean", "y_mean", "count")
_LOSSES = {"squared": Squared, "huber": Huber, "quantile": Quantile}

_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError
)  # fmt: skip


def save(obj: LinearModel | Compressed, path: str | os.PathLike[str]) -> None:
    """Write a model or a `Compressed` to exactly `path`. A failure leaves any old file whole."""
    if not isinstance(obj, LinearModel | Compressed):
        raise TypeError(
            "save takes a LinearModel or a Compressed, and then the path; got "
            f"{type(obj).__name__}."
        )
    obj = obj.to(np)
    if isinstance(obj, LinearModel):
        (header, values), layout = _model_entries(obj), obj._layout
    else:
        (header, values), layout = _compressed_entries(obj), obj.layout
    # Plain numbers go in the header, so that they come back as they were.
    numbers = {name: value for name, value in values.items() if type(value) in (int, float)}
    arrays = {name: v for name, v in values.items() if v is not None and name not in numbers}
    header |= {"format": "anylinreg", "version": VERSION}
    header |= {"layout": dataclasses.asdict(layout), "numbers": numbers}
    text = json.dumps(header, default=_plain_name)

    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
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


def load(path: str | os.PathLike[str]) -> LinearModel | Compressed:
    """Read what `save` wrote, as NumPy arrays; `.to(xp, device)` moves it on."""
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                header = json.loads(stored["header"].tobytes())
                if header["format"] != "anylinreg":
                    raise KeyError("format")
                if header["version"] <= VERSION:
                    values = {name: scalar_if_0d(stored[name]) for name in stored.files}
                    read = _read_model if header["kind"] == "model" else _read_compressed
                    return read(header, values | header["numbers"])
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is not a file that anylinreg saved, or is truncated or damaged. Save or "
                "copy it again."
            ) from error
    raise ValueError(
        f"{path} has format version {header['version']}, and this release reads up to {VERSION}. "
        "Upgrade anylinreg."
    )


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
    fields = {name: values[name] for name in _STATISTICS}
    fields |= {name: tuple(values[name]) for name in _PAIRS}
    fields |= {name: header[name] for name in ("single", "missing")}
    return Compressed(**fields, layout=_read_layout(header["layout"]))


def _model_entries(model: LinearModel) -> tuple[dict[str, Any], dict[str, Any]]:
    header: dict[str, Any] = {}
    values: dict[str, Any] = {}
    if model._evidence is not None:
        header, values = _compressed_entries(model._evidence.compressed)
        values["residual"] = model._evidence.residual
    header |= {"kind": "model", "loss": type(model.loss).__name__.lower()}
    header |= {name: getattr(model, f"_{name}") for name in _SETTINGS}
    values |= {name: getattr(model, name) for name in _MODEL}
    values |= {f"loss.{name}": value for name, value in vars(model.loss).items()}
    if model.history is not None:
        values |= {f"history.{name}": getattr(model.history, name) for name in _HISTORY}
    return header, values


def _read_model(header: dict[str, Any], values: dict[str, Any]) -> LinearModel:
    fields = {name: values[name] for name in _MODEL[2:] if name in values}
    fields |= {f"_{name}": header[name] for name in _SETTINGS}
    loss = _LOSSES[header["loss"]]()
    fields["loss"] = updated(loss, **{name: values.get(f"loss.{name}") for name in vars(loss)})
    if "history.loss" in values:
        fields["history"] = History(*(values.get(f"history.{name}") for name in _HISTORY))
    if "residual" in values:
        fields["_evidence"] = Evidence(_read_compressed(header, values), values["residual"])
    return new_model(values["coef"], values["intercept"], _read_layout(header["layout"]), **fields)


def _read_layout(stored: dict[str, Any]) -> Layout:
    def tuples(value: Any) -> Any:
        return tuple(map(tuples, value)) if isinstance(value, list) else value

    features = stored["features"] and tuple(
        Feature(tuples(f["name"]), tuples(f["levels"]), f["has_reference"])
        for f in stored["features"]
    )
    return Layout(
        stored["feature_axis"], stored["target_axis"], features, tuples(stored["target_names"])
    )
