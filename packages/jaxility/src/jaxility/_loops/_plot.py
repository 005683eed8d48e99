"""Pictures of a simulation, with a panel for each state and input, and of a campaign."""

import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Polygon
from numpy.typing import NDArray

from jaxility._base import Array, JaxilityError, PathLike, as_path, checks, create, read_head
from jaxility.manifest import Manifest
from jaxility.runtime import Estimate

_STATE, _INPUT, _REFERENCE, _BOUND, _FAILURE = "#1f5fa8", "#1b8a5a", "#777777", "#c8372d", "#f0a030"
_FALLBACK, _ESTIMATE = "#ececec", "#8a3fb0"
_MARK = "jaxility simulation"
_METADATA: dict[str, dict[str, str | None]] = {
    "png": {"Software": _MARK},
    "svg": {"Creator": _MARK, "Date": None},
    "pdf": {"Creator": _MARK, "CreationDate": None},
}


def check_plot_path(path: PathLike) -> Path:
    file = as_path("the plot's path", path)
    if file.suffix[1:].lower() not in _METADATA:
        raise JaxilityError(f"the plot's file must end in .png, .svg or .pdf; got {file}")
    if file.exists() and (content := read_head(file)) and _MARK.encode() not in content:
        raise JaxilityError(
            f"{file} exists and is not one of jaxility's plots; choose another name"
        )
    return file


def plot(
    path: PathLike,
    manifest: Manifest,
    *,
    time: Array,
    states: tuple[Array, Array],
    inputs: tuple[Array, Array],
    statuses: Sequence[str],
    reasons: Sequence[str | None],
    caption: str,
    estimates: Sequence[Estimate],
    truth: Mapping[str, Array] | None,
) -> Path:
    """`time` has each step's, and then the end. `states` and `inputs` each come with their
    references. `truth` is the plant's value of each estimated parameter, if that is known."""
    file, problem, (x, x_ref), (u, u_ref) = check_plot_path(path), manifest.problem, states, inputs
    first = problem.nx + problem.nu
    count = first + (len(problem.estimator.start) - problem.nx if problem.estimator else 0)
    known = (rows.reshape(len(u), rows[:1].size) for rows in (truth or {}).values())
    actual = np.hstack([u[:, :0], *known])
    means, deviations = _bands(manifest, estimates)
    columns = min(math.ceil(count / 5), 6)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(max(4.2 * columns, 7.5), 1.45 * rows + 1), layout="constrained")
    panels = figure.subplots(rows, columns, sharex=True, squeeze=False).T.ravel()
    names = manifest.robot.state_names + manifest.robot.input_names
    names += problem.estimator.coordinates[first - count :] if problem.estimator else ()
    failed = [k for k, status in enumerate(statuses) if status != "ok"]
    doubted = [k for k, estimate in enumerate(estimates) if estimate.status != "ok"]
    fell_back = np.array([reason not in (None, "accepted") for reason in reasons])

    for index, panel in enumerate(panels[:count]):
        is_state = index < problem.nx
        i = index if is_state else index - problem.nx
        if is_state:
            panel.plot(time[: len(x)], _drawable(x[:, i]), color=_STATE)
        elif index < first:
            panel.stairs(u[:, i], time, baseline=None, color=_INPUT, linewidth=1.5)
        elif truth:
            panel.stairs(actual[:, index - first], time, baseline=None, color=_STATE, linewidth=1.5)
        if index < first:
            reference = (x_ref if is_state else u_ref)[:, i]
            panel.stairs(reference, time, baseline=None, color=_REFERENCE, linestyle="--")
            for side in problem.box("x" if is_state else "u"):
                if math.isfinite(side[i]):
                    panel.axhline(side[i], color=_BOUND, linestyle=":")
        if estimates and (is_state or index >= first):
            j = index if is_state else index - problem.nu
            _draw_estimate(panel, time[:-1], means[:, j], deviations[:, j])
        place = panel.get_xaxis_transform()
        panel.plot(time[failed], np.zeros(len(failed)), "|", color=_FAILURE, transform=place)
        panel.plot(time[doubted], np.ones(len(doubted)), "|", color=_ESTIMATE, transform=place)
        if fell_back.any():
            panel.stairs(fell_back, time, fill=True, color=_FALLBACK, transform=place, zorder=0)
        panel.set_ylabel(textwrap.fill(names[index], 16), parse_math=False)
        panel.spines[["top", "right"]].set_visible(False)
        panel.margins(x=0, y=0.1)
        if index % rows == rows - 1 or index == count - 1:
            panel.set_xlabel("time (s)")
            panel.tick_params(labelbottom=True)
    for unused in panels[count:]:
        unused.remove()

    keys: dict[str, Artist] = {
        "reference": Line2D([], [], color=_REFERENCE, linestyle="--"),
        "bound, as built": Line2D([], [], color=_BOUND, linestyle=":"),
    }
    if estimates:
        keys["estimate ± 2σ"] = Patch(facecolor=(_ESTIMATE, 0.2), edgecolor=_ESTIMATE)
    if doubted:
        keys["estimate not ok"] = Line2D([], [], color=_ESTIMATE, marker="|", linestyle="")
    if failed:
        keys["status not ok"] = Line2D([], [], color=_FAILURE, marker="|", linestyle="")
    if fell_back.any():
        keys["policy overruled"] = Patch(color=_FALLBACK)
    figure.legend(keys.values(), keys, loc="outside lower center", ncols=4, frameon=False)
    title = f"{manifest.robot.name}, {problem.template}: {caption}"
    return _save(figure, title, file)


def _bands(manifest: Manifest, estimates: Sequence[Estimate]) -> tuple[Array, Array]:
    """The estimated values and their standard deviations, with a row for each step."""
    means = np.array([np.append(e.x, checks.flatten(e.params)) for e in estimates])
    if not estimates or (record := manifest.problem.estimator) is None:
        return means, means
    covariances = np.array([estimate.covariance for estimate in estimates])
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    for before, at in enumerate(record.attitudes):
        (w, i, j, k), turn = means[:, at : at + 4].T, slice(at - before, at - before + 3)
        slopes = np.array([[-i, -j, -k], [w, -k, j], [k, w, -i], [-j, i, w]]) / 2
        own = np.einsum("qas,sab,qbs->sq", slopes, covariances[:, turn, turn], slopes)
        variances = np.hstack([variances[:, :at], own, variances[:, at + 3 :]])
    return means, np.sqrt(variances.clip(0))


def _draw_estimate(panel: Axes, time: Array, mean: Array, deviation: Array) -> None:
    """The first samples' band may be far wider than all else, so only its usual width has room."""
    mean, deviation = _drawable(mean), _drawable(deviation)
    panel.plot(time, mean, color=_ESTIMATE, linewidth=1)
    usual = np.minimum(deviation, np.median(np.nan_to_num(deviation)))
    panel.update_datalim(
        np.column_stack([np.tile(time, 2), np.append(mean - 2 * usual, mean + 2 * usual)])
    )
    outline = (
        np.append(time, time[::-1]),
        np.append(mean - 2 * deviation, (mean + 2 * deviation)[::-1]),
    )
    panel.add_artist(Polygon(np.column_stack(outline), color=_ESTIMATE, alpha=0.2, linewidth=0))


def histograms(
    path: PathLike, title: str, figures: Mapping[str, NDArray[Any]], failed: NDArray[np.bool_]
) -> Path:
    """Each figure has an entry for each run."""
    file, figure = check_plot_path(path), Figure(figsize=(9, 6), layout="constrained")
    for panel, (name, values) in zip(figure.subplots(2, 2).flat, figures.items(), strict=True):
        shown = np.isfinite(_drawable(values))
        least, most = (values[shown].min(), values[shown].max()) if shown.any() else (0, 0)
        if least > 0 and most > 100 * least:
            bins = np.geomspace(least * 0.99, most * 1.01, 41)
            panel.set_xscale("log")
        elif values.dtype.kind == "i":
            width = (most - least) // 40 + 1
            bins = np.arange(least - 0.5, most + width + 0.5, width)
            panel.locator_params("x", integer=True, min_n_ticks=1)
        else:
            bins = np.linspace(
                least, most + (1e-6 * abs(most) if most > least else 1 + abs(most)), 41
            )
        parts = [values[shown & ~failed], values[shown & failed]]
        panel.hist(
            parts, bins.tolist(), stacked=True, color=[_STATE, _BOUND], log=bool(shown.any())
        )
        left_out = f" ({np.sum(~shown):,} not finite)" * (not shown.all())
        panel.set(xlabel=name + left_out, ylabel="runs", ylim=(0.5, 2 * len(values)))
        panel.spines[["top", "right"]].set_visible(False)
    keys = [Patch(color=_STATE), Patch(color=_BOUND)]
    figure.legend(keys, ["ok", "failed"], loc="outside lower center", ncols=2, frameon=False)
    return _save(figure, title, file)


def _save(figure: Figure, title: str, file: Path) -> Path:
    figure.suptitle(title, parse_math=False)
    image, kind = io.BytesIO(), file.suffix[1:].lower()
    figure.savefig(image, format=kind, dpi=120, metadata=_METADATA[kind])
    create(file, image.getvalue(), replace=True)
    return file


def _drawable(values: np.ndarray) -> np.ndarray:
    """A runaway's last values would overflow the axis."""
    return np.where(np.abs(values) < 1e100, values, np.nan)
