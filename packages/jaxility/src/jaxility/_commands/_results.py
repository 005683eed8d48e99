"""Closed loops and benchmarks, as data and as rows of a table."""

import collections
from typing import Any

from jaxility._loops import Benchmark, Simulation, count_reasons, why_not_ok
from jaxility.targets import why_not_here


def summary(run: Simulation) -> dict[str, Any]:
    return {
        "steps": len(run.u),
        "cost": run.cost,
        "violation": run.violation,
        "fell": run.fell,
        "statuses": dict(collections.Counter(run.status)),
        "reasons": count_reasons(run),
        "final_state": run.x[-1].tolist(),
        **({"estimate": _estimate(run)} if run.estimates else {}),
    }


def _estimate(run: Simulation) -> dict[str, Any]:
    """The last one, and how many had each status."""
    last, statuses = run.estimates[-1], collections.Counter(e.status for e in run.estimates)
    params = {name: value.tolist() for name, value in last.params.items()}
    return {"statuses": dict(statuses), "x": last.x.tolist(), "params": params}


def _estimate_rows(run: Simulation) -> list[tuple[str, str]]:
    if not run.estimates:
        return []
    counts = ", ".join(f"{n} {status}" for status, n in _estimate(run)["statuses"].items())
    params = run.estimates[-1].params.items()
    values = (f"; {name} {' '.join(f'{v:.4g}' for v in value.flat)}" for name, value in params)
    return [("estimate", counts + "".join(values))]


def outcome(run: Simulation) -> str:
    counts = ", ".join(f"{n} {status}" for status, n in collections.Counter(run.status).items())
    passed = f", constraints passed by up to {run.violation:.2g}" if run.violation > 1e-6 else ""
    fell = ", and it fell" * run.fell
    return f"{len(run.u)} steps ({counts or 'none'}), cost {run.cost:.6g}{passed}{fell}"


def loop_rows(run: Simulation) -> list[tuple[str, str]]:
    foreign = why_not_here(run._manifest.target.profile)
    return [
        ("loop", outcome(run) + (", in a host build of the same sources" if foreign else "")),
        *path_rows(count_reasons(run)),
        *_estimate_rows(run),
        ("final x", " ".join(f"{value + 0:.4g}" for value in run.x[-1].round(4))),
    ]


def path_rows(reasons: dict[str, int] | None) -> list[tuple[str, str]]:
    if reasons is None:
        return []
    accepted = reasons.get("accepted", 0)
    why = ", ".join(f"{n} {reason}" for reason, n in reasons.items() if reason != "accepted")
    counts = f"policy {accepted}, controller {sum(reasons.values()) - accepted}"
    return [("paths", counts + f" ({why})" * bool(why))]


def loop_failure(run: Simulation) -> str | None:
    return None if run.ok else f"the closed loop failed: {why_not_ok(run)}"


def bench_rows(result: Benchmark) -> list[tuple[str, str]]:
    def figures(*names: str) -> str:
        unit, form = ("instructions", ",d") if result.emulated else ("us", ",.2f")
        parts = (f"{n.rpartition('_')[2]} {getattr(result, f'{n}_{unit}'):{form}}" for n in names)
        return f"{', '.join(parts)} {unit.replace('us', 'µs')}"

    how = "emulated, so instructions and not time" if result.emulated else "timed in C"
    stack = f"; stack used {result.stack_used_bytes:,}" if result.stack_used_bytes else ""
    return [
        ("ran on", f"{result.where}: {how}; {result.steps} steps × {result.repeats}"),
        ("step", figures("median", "p99", "worst")),
        ("feedback", figures("feedback_median", "feedback_worst")),
        ("bytes", f"code {result.flash_bytes:,}; RAM {result.ram_bytes:,}{stack}"),
        *path_rows(result.reasons),
        *_peer_rows(result),
    ]


def _peer_rows(result: Benchmark) -> list[tuple[str, str]]:
    if (peer := result.peer) is None or not result.median_us or not result.worst_us:
        return []
    median, worst = peer.median_us / result.median_us, peer.worst_us / result.worst_us
    return [
        (peer.name, f"{peer.version}, {peer.settings}; controls agree to {peer.difference:.0e}"),
        ("its step", f"median {peer.median_us:,.2f}, worst {peer.worst_us:,.2f} µs"),
        ("that worst", f"is under {peer.worst_settings}"),
        ("speed-up", f"median {median:.1f}×, worst {worst:.1f}×"),
    ]
