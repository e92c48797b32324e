"""Say why a descent diverged or was slow, and what to change."""

from .._objective.losses import AnyLoss
from .._solvers.descent.curvature import Curvature
from .._solvers.descent.settings import GradientDescent


def why_it_diverged(settings: GradientDescent, loss: AnyLoss, stable: float) -> str:
    rate = settings.learning_rate
    if rate is not None and loss.curvature is None:
        return f"the loss grew at learning_rate={rate}. Lower it."
    if (rate is None or rate <= stable) and not loss._rescales:
        return f"the loss grew. Its second derivative may exceed curvature={loss.curvature}."
    if rate is None or rate <= stable:
        return "the loss went out of range. Rescale y, or leave momentum and batch_size unset."
    return (
        f"the loss grew at learning_rate={rate}; this data is stable below {stable:.3g}. "
        "Lower it, or leave it unset."
    )


def why_it_was_slow(
    settings: GradientDescent,
    curvature: Curvature,
    flatness: float,
    stable: float,
    batches: float | None,
) -> str | None:
    """Name whatever slowed the descent the most, if anything. `batches` counts its steps."""
    rate, momentum = settings.learning_rate, settings.momentum or 0
    seen = flatness * float((curvature.largest / curvature.smallest).max())
    standard = flatness * float((curvature.standard_largest / curvature.standard_smallest).max())
    timidity = stable / (rate or stable)
    collinear = (
        f"the columns are nearly collinear (condition number {standard**0.5:.2g} once "
        "standardised). Remove one, use a heavier l2, or use the closed form."
    )
    unscaled = (
        "the features are unscaled or off centre, so one step cannot suit them all. Pass "
        "standardize=True, or leave learning_rate unset."
    )
    timid = (
        f"learning_rate={rate} is too small; this data is stable below {stable:.3g}. Raise it, "
        "or leave it unset."
    )
    factor, cause = max((standard, collinear), (seen / standard, unscaled), (timidity, timid))
    if batches is None and rate is not None and rate > 0.98 * stable:
        return (
            f"learning_rate={rate} is at the limit of stability, {stable:.3g}, so the steps "
            "bounce. Lower it."
        )
    # The heavy ball swings for about 2 / (1 - m) epochs, however good the rest is.
    if 2 / (1 - momentum) > max(20, seen * timidity * (1 - momentum)):
        return f"momentum={momentum} keeps the steps swinging. Lower it."
    if rate is not None and batches is not None and (batches > 5 * seen * timidity or factor < 10):
        return (
            "mini-batches at a fixed learning_rate hover around the minimum. Leave "
            "learning_rate unset to converge, or pass tol=0 to accept that."
        )
    return cause if factor >= 10 else None
