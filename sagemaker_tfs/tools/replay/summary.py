"""A replay's report, in words."""

from sagemaker_tfs.errors import printable
from sagemaker_tfs.tools.replay.tally import Report


def as_text(report: Report) -> str:
    counts = (f"{report[name]:,} {name}" for name in ("agreed", "differed", "failed", "unusable"))
    lines = [f"{_many(report['records'], 'record')}: {', '.join(counts)}"]
    if report["differed"] and (sizes := report["difference"]):
        lines.append(
            f"each record's largest difference: mean {sizes['mean']:.3g}, p95 {sizes['p95']:.3g}, "
            f"over {_many(sizes['records'], 'record')}"
        )
    if (top := report["top_class"]) and (report["differed"] or top["changed"]):
        share = f"{100 * top['share']:.3g}%"
        lines.append(
            f"top class changed: {top['changed']:,} of {_many(top['records'], 'record')} ({share})"
        )
    tolerated = [report["largest_tolerated"]] if report["largest_tolerated"] else []
    for title, entries in (
        ("largest differences", report["differences"]),
        ("first failures", report["failures"]),
        (f"largest within rtol {report['rtol']:g} and atol {report['atol']:g}", tolerated),
    ):
        if entries:
            lines.append(f"{title}:")
        for entry in entries:
            lines += _difference(entry)
    if report["unusable"]:
        lines.append("unusable:")
    for entry in report["unusable_reasons"]:
        detail = f": {entry['detail']}" if entry["detail"] else ""
        lines.append(f"  {entry['count']:,} x {entry['reason']} (first {entry['first']}{detail})")
    if count := report["nan_on_both_sides"]:
        lines.append(f"NaN on both sides, which counts as agreement: {_many(count, 'value')}")
    if count := report["compared_as_bytes"]:
        lines.append(f"compared as bytes, with no tolerance: {_many(count, 'record')}")
    if report["compared"]:
        lines.append("latency:")
    for side in report["sides"].values() if report["compared"] else ():
        known = side["p50_ms"] is not None
        times = f"p50 {side['p50_ms']:.1f} ms, p99 {side['p99_ms']:.1f} ms" if known else "unknown"
        lines.append(f"  {side['name']}: {times}")
    if not report["error"]:
        lines.append(_verdict(report))
    return "\n".join(map(printable, lines))


def _difference(entry: Report) -> list[str]:
    event = f"event {entry['event']} ({entry['place']})" if entry["event"] else entry["place"]
    text = f"{entry['position'] or 'the reply'}: expected {entry['expected']}, got {entry['got']}"
    if entry["difference"] is not None:
        text += f", off by {entry['difference']:.3g}"
    if (others := entry.get("differing_values", 1) - 1) > 0:
        text += f" (and {others:,} more)"
    return [f"  {event}", f"    {text}"]


def _verdict(report: Report) -> str:
    compared = _many(report["compared"], "record")
    if report["result"] == "differed":
        return f"{report['compared'] - report['agreed']:,} of {compared} did not agree"
    if report["unusable"]:
        return f"{compared} agreed, but {report['unusable']:,} could not be compared"
    return f"all agreed: {compared}"


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
