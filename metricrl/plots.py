"""Pictures of a fitted metric and of results. Each plot takes and returns axes."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape
from io import BytesIO
from math import prod
from pathlib import Path
from string import Template
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from numpy.typing import ArrayLike
from sklearn.decomposition import PCA
from sklearn.utils.validation import check_is_fitted

from .experiment import Row
from .landmarks import Landmarks
from .metric.routing import embed
from .metric.sources import final_step, importances
from .validation import check_count, check_new_states, check_values

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555"]
MARKERS = "os^Dv<>"
STYLE: Any = {
    "axes.prop_cycle": plt.cycler(color=COLORS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "figure.constrained_layout.use": True,
    "figure.dpi": 110,
    "figure.figsize": (7, 3.4),
    "image.cmap": "cividis",
    "legend.fontsize": "small",
    "legend.frameon": False,
}
LABELS = {
    "metric_learning": "metric learning",
    "least_squares": "least squares, minimum norm",
    "least_squares_basic": "least squares, basic",
}


def plot_weights(
    metric: Any,
    *,
    shape: tuple[int, ...] | None = None,
    top: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Draw a fitted metric's ``feature_importances_``, by name or as an image.

    Parameters
    ----------
    metric : fitted QMetric or IncrementMetric, or a pipeline that ends in one
        The bars are those of :func:`metricrl.importances`.
    shape : (height, width) or (height, width, channels), optional
        Draw the weights as an image of this shape, row by row. Those of a pixel's
        channels are added up.
    top : int, default=20
        Otherwise, draw bars for this many of the heaviest features.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    weights = final_step(metric).feature_importances_
    if shape is not None and (len(shape) not in (2, 3) or prod(shape) != len(weights)):
        raise ValueError(f"shape {shape} is no image of {len(weights)} features.")
    bars = list(importances(metric).items())[: check_count(top, "top")]
    ax = ax or plt.subplots()[1]
    if shape is not None:
        by_pixel = weights.reshape(*shape[:2], -1).sum(axis=2)
        image = ax.imshow(by_pixel, vmin=0, interpolation="nearest")
        ax.figure.colorbar(image, ax=ax, label="importance")
        ax.set(xlabel="column", ylabel="row")
        ax.locator_params(integer=True)
        return ax
    names, shares = zip(*bars, strict=True)
    ax.barh(range(len(bars)), shares, tick_label=names)
    ax.set(xlabel="importance", ylim=(len(bars) - 0.5, -0.5))
    return ax


def plot_history(metric: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the loss at each iteration of a fit and, for Eq. 2, the constraint.

    Parameters
    ----------
    metric : fitted QMetric, IncrementMetric or FittedQ
        For a FittedQ, draw the return of each episode of its ``learn``.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    check_is_fitted(metric)
    episodes = getattr(metric, "learning_curve_", None)
    if episodes == []:
        raise ValueError("learning_curve_ is empty: the agent has finished no episode.")
    ax = ax or plt.subplots()[1]
    if episodes:
        ax.plot([e["step"] for e in episodes], [e["return"] for e in episodes], ".")
        ax.set(xlabel="step", ylabel="return of an episode")
        return ax
    history = metric.history_
    for stage in dict.fromkeys(row["stage"] for row in history):
        losses = [row["loss"] if row["stage"] == stage else np.nan for row in history]
        ax.plot(losses, "o" if stage == "final" else ".-", label=f"loss: {stage}")
    if hasattr(metric, "eta_"):
        ax.plot([row.get("entropy", np.nan) for row in history], label="$S(K)$")
        ax.axhline(metric.eta_, color=COLORS[-1], linestyle=":", label=r"$\eta$")
    ax.set(xlabel="iteration", ylabel="nats" if hasattr(metric, "eta_") else "loss")
    if history:
        ax.legend()
    return ax


def plot_states(
    metric: Any, X: ArrayLike, y: ArrayLike, *, axes: Sequence[Axes] | None = None
) -> Sequence[Axes]:
    """Draw states before and after a fitted metric, coloured by Q.

    More than two dimensions are shown by their first two principal components.
    Pass the rows of one action: only their Q-values are comparable.

    Parameters
    ----------
    metric : fitted transformer
    X : array-like of shape (n, d)
    y : array-like of shape (n,)
    axes : two Axes, optional

    Returns
    -------
    two Axes
    """
    states = check_new_states(metric, X)
    q = check_values(y, len(states))
    if axes is None:
        axes = plt.subplots(1, 2, layout="constrained")[1]
    views = {"before": states, "after": embed(metric, X, states)}
    if states.shape[1] == 2:
        views["after"] = np.asarray(metric.transform(X))
    for ax, (title, Z) in zip(axes, views.items(), strict=True):
        name = "axis"
        if Z.shape[1] > 2:
            Z, name = PCA(2, random_state=0).fit_transform(Z), "principal component"
        Z = np.pad(Z, [(0, 0), (0, 2 - Z.shape[1])])
        dots = ax.scatter(Z[:, 0], Z[:, 1], c=q, s=12)
        ax.set(title=title, xlabel=f"{name} 1", ylabel=f"{name} 2")
        ax.set_aspect("equal", adjustable="datalim")
    ax.figure.colorbar(dots, ax=ax, label="Q")
    return axes


def plot_figure2(rows: Sequence[Row], *, ax: Axes | None = None) -> Axes:
    """Draw mean success by width, with interquartile bars and the paper's two figures.

    Parameters
    ----------
    rows : list of dict
        From :func:`metricrl.figure2.run_figure2`.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    ax = ax or plt.subplots()[1]
    scores: dict[str, dict[int, list[float]]] = {}
    for row in rows:
        if not np.isnan(row["success_rate"]):
            by_width = scores.setdefault(row["method"], {})
            by_width.setdefault(row["width"], []).append(row["success_rate"])
    for i, (method, by_width) in enumerate(scores.items()):
        widths = sorted(by_width)
        means = [np.mean(by_width[width]) for width in widths]
        quartiles = np.array([np.quantile(by_width[w], [0.25, 0.75]) for w in widths])
        label, marker = LABELS.get(method, method), MARKERS[i % len(MARKERS)]
        (line,) = ax.plot(widths, means, marker=marker, markersize=5, label=label)
        ax.vlines(widths, *quartiles.T, color=line.get_color())
    if any(row["width"] == 100 for row in rows):
        stated = "stated in the paper"
        ax.plot([100, 100], [0.95, 0.3], "k*", ms=12, fillstyle="none", label=stated)
    ax.axhline(0.2, color=COLORS[-1], linestyle=":", label="chance")
    ax.set(xlabel="image width $N$", ylabel="success rate", ylim=(0, 1.04))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return ax


def slider(
    figures: Iterable[Figure],
    labels: Sequence[str],
    alt: str,
    *,
    start: int = 0,
    interval: int = 300,
) -> str:
    """Return HTML that shows one figure at a time, by a slider that needs no server.

    Parameters
    ----------
    figures : iterable of Figure
        Each is saved and closed before the next is asked for.
    labels : sequence of str
        Plain text to show beside the slider, one for each figure.
    alt : str
        What the figures show, for a reader who cannot see them.
    start : int, default=0
        The figure that is shown first.
    interval : int, default=300
        Milliseconds between figures when playing.
    """
    images = ""
    for i, (figure, label) in enumerate(zip(figures, map(escape, labels), strict=True)):
        figure.savefig(file := BytesIO(), format="webp", pil_kwargs={"lossless": True})
        plt.close(figure)
        source = f"data:image/webp;base64,{b64encode(file.getvalue()).decode()}"
        images += f'<img src="{source}" alt="{escape(alt)}" data-label="{label}"'
        images += ">" if i == start else " hidden>"
    control = {"start": start, "last": len(labels) - 1, "label": escape(labels[start])}
    player = Template(Path(__file__).with_name("slider.html").read_text("utf-8"))
    return player.substitute(control, images=images, interval=interval)


def animate(
    frames: Sequence[ArrayLike],
    titles: Sequence[str],
    interval: int = 300,
    *,
    alt: str = "An animation",
    rows: int = 0,
) -> str:
    """Return a `slider` of RGB frames, (height, width, 3), with `rows` numbered.

    `titles` are its labels; `interval` and `alt` are as in :func:`slider`.
    """

    def draw(frame: ArrayLike) -> Figure:
        height, width = np.shape(frame)[:2]
        figure = Figure(figsize=(4, 4 * height / width), layout="tight")
        ax = figure.add_subplot(xticks=[])
        ax.imshow(frame)
        ax.set_yticks((np.arange(rows) + 0.5) * height / (rows or 1) - 0.5)
        ax.set_yticklabels([str(row) for row in range(rows)])
        return figure

    return slider(map(draw, frames), titles, alt, interval=interval)


def plot_landmarks(
    landmarks: Landmarks,
    image: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw an image with a ring on each landmark that is seen, and the patches below.

    Parameters
    ----------
    landmarks : fitted Landmarks
    image : array-like of shape (h, w) or (h, w, c)
        With other than three channels, their mean is drawn.
    weights : array-like, optional
        One for each feature of `landmarks`, or of a ``LandmarkObservation``, such as
        a metric's ``feature_importances_``. A landmark is drawn as strongly as its
        heaviest feature, so those that the metric rejects are faint.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    (places,) = landmarks.locate(np.asarray(image)[None])
    names = landmarks.get_feature_names_out()[: len(landmarks.mean_)]
    given = np.ones(len(names)) if weights is None else np.asarray(weights, float)
    if given.shape not in ((len(names),), (2 * len(names),)):
        raise ValueError(
            f"weights has shape {given.shape}, but there are {len(names)} features."
        )
    heaviest = given.reshape(-1, len(names)).max(axis=0) / (given.max() or 1)
    low, high = landmarks.range_

    def show(axes: Axes, values: ArrayLike) -> None:
        shades = np.clip((np.atleast_3d(values) - low) / (high - low), 0, 1)
        shades = shades if len(low) == 3 else shades.mean(axis=2)
        axes.imshow(shades, "gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_visible(True)

    ax = ax or plt.subplots(figsize=(4, 5.4), layout="constrained")[1]
    show(ax, image)
    ax.set_anchor("N")  # which leaves room for the patches
    slots = max(len(places), 5)
    for i, (row, column) in enumerate(places):
        own = [f"L{i}" in name.split()[0].split("-") for name in names]
        alpha = 0.3 + 0.7 * heaviest[own].max()
        ring: Any = {"ms": 26, "fillstyle": "none", "alpha": alpha, "clip_on": False}
        ax.plot(column, row, "ko", mew=3.5, **ring)
        ax.plot(column, row, "wo", mew=1.5, **ring)
        edge = withStroke(linewidth=2.5, foreground="black", alpha=alpha)
        pen: Any = {"color": "white", "alpha": alpha, "path_effects": [edge]}
        pen |= {"ha": "center", "size": "small"}  # on its own ring, above the object
        ax.annotate(f"L{i}", (column, row), (0, 8), textcoords="offset points", **pen)
        inset = ax.inset_axes(((i + 0.15) / slots, -0.24, 0.7 / slots, 0.13))
        show(inset, landmarks.patches_[i])
        inset.images[0].set_alpha(alpha)
        inset.set_title(f"L{i}", size="small", pad=2)
    return ax
