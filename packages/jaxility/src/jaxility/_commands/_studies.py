"""The commands that close many loops: to tune a controller, and to see how often it fails."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import jaxility
from jaxility import _commands, _loops
from jaxility._base import JaxilityError, as_path, create, defined_in, read_head
from jaxility._commands._arguments import Cluster, Order
from jaxility._commands._building import build_to_run, keep_out_of_build
from jaxility._commands._report import Report, progress, table

_MARK = "# Written by jaxility tune"
_QUANTILES = {"median": 0.5, "p95": 0.95, "p99": 0.99, "worst": 1}


def tune(
    order: Order,
    *,
    write: Annotated[str, "the options file to write"] = "tuned.toml",
    over: Annotated[
        list[str] | None, "a weight, a cost or a parameter to tune; default: Q and R"
    ] = None,
    loss: Annotated[str | None, "file.py:name of loss(run); default: the run's cost"] = None,
    scenarios: Annotated[str | None, "file.py:name of a list; default: the options' one"] = None,
    iterations: Annotated[int, "steps of gradient descent"] = 60,
) -> Report:
    """Build, improve the weights on closed loops, and write the options with the new ones."""
    import tomli_w

    file = as_path("the file to write", write)
    keep_out_of_build(order, "an options file", file)
    if file.exists() and (head := read_head(file)) and not head.startswith(_MARK.encode()):
        raise JaxilityError(f"{file} exists and tune did not write it; choose another name")
    given = _commands.parse_options(order.options)
    own_loss = _named("loss", loss, callable)
    chosen = _named(
        "scenarios", scenarios, lambda v: isinstance(v, list | tuple | jaxility.Scenario)
    )
    artifact, scenario = build_to_run(order, needs_scenario=chosen is None)
    result = jaxility.tune(
        artifact,
        scenario if chosen is None else chosen,
        own_loss,
        over or ("Q", "R"),
        iterations=iterations,
        progress=progress,
    )
    outcome = f"from {result.loss_before:.6g} to {result.loss_after:.6g}"
    text = tomli_w.dumps(_without_none(_loops.merged(given, result.changes)))
    text = re.sub(
        r"\[\n((?: +[-+.\w]+,\n)+) *\]", lambda m: f"[{' '.join(m[1].split())[:-1]}]", text
    )
    create(file, f"{_MARK}, which took the loss {outcome}.\n{text}".encode(), replace=True)
    rows = [("loss", outcome if result.changes else f"{result.loss_before:.6g}; none was lower")]
    losses = {"loss_before": result.loss_before, "loss_after": result.loss_after}
    data = {"path": str(file), **losses, "changes": result.changes}
    return Report(data, table([*rows, ("wrote", str(file))]))


def campaign(
    order: Order,
    cluster: Cluster,
    *,
    runs: Annotated[int, "how many scenarios to draw"] = 1000,
    seed: Annotated[int, "the same one gives the same runs"] = 0,
    sample: Annotated[
        str | None, "file.py:name of sample(key); default: as [campaign] says"
    ] = None,
    failed: Annotated[str | None, "file.py:name of failed(x, u), a further way to fail"] = None,
    allow: Annotated[float, "the share of the runs that may fail, from 0 to 1"] = 0,
    plot: Annotated[str | None, "a .png, .svg or .pdf to draw the distributions in"] = None,
    replay: Annotated[int | None, "simulate only the run of this number, and plot that"] = None,
) -> Report:
    """Build, close the loop on many sampled scenarios, and report how often it fails."""
    if not 0 <= allow <= 1:
        raise JaxilityError(f"allow is a share of the runs, from 0 to 1; got {allow}")
    if plot is not None:
        keep_out_of_build(order, "a plot", _loops.check_plot_path(plot))
    first = _join(cluster)
    draw, own_test = _named("sample", sample, callable), _named("failed", failed, callable)
    artifact, scenario = build_to_run(order, needs_scenario=draw is None)
    draw = draw or _loops.spread_about(artifact, scenario, **_commands.read_spread(order.options))
    result: jaxility.Simulation | jaxility.Campaign
    if replay is not None:
        result = jaxility.simulate(artifact, _loops.Draw(artifact, draw, seed).scenario(replay))
        data, rows = _commands.summary(result), _commands.loop_rows(result)
        failure = _commands.loop_failure(result)
    else:
        result = jaxility.campaign(artifact, draw, runs, seed, failed=own_test, progress=progress)
        data, rows = _findings(result)
        too_many = f"{result.failures:,} of {runs:,} runs failed, and --allow is {allow:g}"
        failure = too_many if result.failure_rate > allow else None
    if plot is not None and first:
        rows.append(("plot", str(result.plot(plot))))
    return Report(data, table(rows), failure)


def _findings(result: "jaxility.Campaign") -> tuple[dict[str, Any], list[tuple[str, str]]]:
    names = "runs", "failures", "failure_rate", "interval", "counts", "worst_runs"
    data = {name: getattr(result, name) for name in names}
    counts = ", ".join(f"{count:,} {outcome}" for outcome, count in result.counts.items())
    rows = [("campaign", result._headline), ("outcomes", counts)]
    for name in ("cost", "violation", "sqp_iterations", "qp_iterations"):
        data[name] = {key: result._quantile(name, share) for key, share in _QUANTILES.items()}
        rows.append((name, ", ".join(f"{key} {value:.4g}" for key, value in data[name].items())))
    worst = ", ".join(f"{run} ({result.outcome[run]})" for run in result.worst_runs)
    return data, [*rows, ("worst runs", f"{worst}; see one with --replay")]


def _join(cluster: Cluster) -> bool:
    """Whether this is the first process. It must come before any other use of JAX."""
    if cluster.coordinator is None:
        if cluster.processes is not None or cluster.process is not None:
            raise JaxilityError("processes that share a campaign need --coordinator host:port")
        return True
    import jax

    try:
        jax.distributed.initialize(cluster.coordinator, cluster.processes, cluster.process)
    except (ValueError, RuntimeError) as error:
        raise JaxilityError(f"cannot join the other processes: {error}") from None
    return jax.process_index() == 0


def _named(kind: str, text: str | None, is_kind: Callable[[object], bool]) -> Any:
    if text is None:
        return None
    file, _, name = text.rpartition(":")
    if not file.lower().endswith(".py"):
        raise JaxilityError(f"name a file and what it defines, as in study.py:{kind}; got {text}")
    return defined_in(Path(file).expanduser(), name, kind, is_kind)


def _without_none(value: Any) -> Any:
    """Options that came as JSON may have some, and TOML has none."""
    if not isinstance(value, dict):
        return value
    return {key: _without_none(item) for key, item in value.items() if item is not None}
