"""What requantize says and shows."""

from dfonnx.commands.requantize.result import Quality, RequantizeResult
from dfonnx.measures.table import format_of, title_of
from dfonnx.report.formats import formatted, percent
from dfonnx.report.summary import Summary, Table


def summary(result: RequantizeResult) -> Summary:
    before, after = result.before, result.after
    if not result.helped:
        reason = result.obstacle or f"No mend improves on its agreement of {percent(before.agreement)}."
        if not result.obstacle and before.agreement >= result.settings["min_agreement"]:
            reason = f"The candidate already agrees on {percent(before.agreement)}, which meets --min-agreement."
        details = [result.origin.explanation] if result.origin else []
        return Summary(f"No model was written. {reason}", details, [])
    details = [
        f"Measured on the written file, with {result.held_out:,} images that played no part in the mending.",
        f"It keeps {percent(result.integer_share)} of the integer multiplications. Wrote {result.written}.",
    ]
    if any(change.action.startswith("the range") for change in result.changes):
        details.append("To avoid the wrong ranges, calibrate on images like these, with the same preprocessing.")
    if settings := ", ".join(f"{name}={value!r}" for name, value in result.quantizer_settings.items()):
        details.append(f"For the other mends, the nearest settings of ONNX Runtime's own tools are: {settings}")
    rows = [(title, old, new) for (title, old), (_, new) in zip(_figures(before), _figures(after), strict=True)]
    labelled = f", and {rows[1][0]} from {rows[1][1]} to {rows[1][2]}" if before.metrics else ""
    return Summary(
        f"Agreement with the baseline goes from {percent(before.agreement)} to {percent(after.agreement)}{labelled}.",
        details,
        [
            Table(
                "Before and after", ("", "Candidate", "Mended"), rows, None, note="The SQNR is against the baseline."
            ),
            Table("Changes", ("Node", "Now has"), [(change.node, change.action) for change in result.changes]),
        ],
    )


def _figures(quality: Quality) -> list[tuple[str, str]]:
    return [
        ("agreement", percent(quality.agreement)),
        *((title_of(name), formatted(value, format_of(name))) for name, value in quality.metrics.items()),
        ("outputs' SQNR", f"{quality.sqnr_db:.1f} dB"),
        ("size", f"{quality.bytes / 1e6:.3g} MB"),
        ("one run on one thread", f"{quality.milliseconds:.3g} ms"),
    ]
