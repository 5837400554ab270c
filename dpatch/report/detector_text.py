"""What a detector's threshold promises, and how it did, in words."""

from collections.abc import Mapping
from typing import Any

from dpatch.report.text import basis, cautions, shown, table, with_interval

_MOST_LISTED = 20

DETECTOR_MEASURES = {"auc": "AUC", "detection_rate": "Defects detected", "false_alarm_rate": "False alarms"}
PIXEL_MEASURES = {"pixel_auc": "Pixel AUC", "aupro": "AUPRO"}


def _rate(share: float) -> str:
    return f"{100 * share:.3g}%"


def shortfall(facts: Mapping[str, Any]) -> str:
    """If the good images are too few for the rate that was asked for."""
    if facts["groups"] >= facts["groups_needed"] and facts["promised"]:
        return ""
    needed = f"{_rate(facts['false_alarms'])} takes {max(facts['groups_needed'], 2):,}"
    if not facts["promised"]:
        return f"One good image can promise no rate of false alarms, so the threshold is a guess; {needed}."
    return f"{facts['groups']:,} independent good images can promise {_rate(facts['promised'])} false alarms; {needed}."


def threshold_lines(facts: Mapping[str, Any]) -> list[str]:
    promise = (
        shortfall(facts)
        or f"It gives at most {_rate(facts['false_alarms'])} false alarms on images like these."
    )
    lines = [f"The threshold is {facts['threshold']:.4g}. {promise}"]
    if strangest := facts["strangest"]:
        lines.append("The strangest good images:")
    for one in strangest[:_MOST_LISTED]:
        note = (
            "  (set aside)"
            if not one["matches"]
            else "  (left out of the threshold)" * (not one["sets_threshold"])
        )
        box = f" at {','.join(map(str, one['box']))}" if one["box"] else ""
        lines.append(f"  {one['score']:.4f}  {shown(one['path'])}{box}{note}")
    if facts["suspects"]:
        lines.append(
            f"Set aside as probably defective: {facts['suspects']:,}. Nothing matches them, and they set no threshold. "
            "`dpatch add --replace` takes back one that is good."
        )
    return lines


def detector_cautions(summary: Mapping[str, Any]) -> list[str]:
    if (chance := summary["shift"]) is None:
        return cautions(summary)
    return [
        *cautions(summary),
        f"The good images differ from the training images: one of them is the stranger in {chance:.0%} of all pairs, "
        "where half is expected. The promised rate of false alarms does not hold for them; add some to the model.",
    ]


def kind_rows(summary: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """The kind that is detected least comes first."""
    kinds = sorted(summary["kinds"].items(), key=lambda kind: kind[1]["detection_rate"])
    rows = [
        (name, f"{own['images']:,}", with_interval(own, "detection_rate", 1), with_interval(own, "auc"))
        for name, own in kinds
    ]
    return [("Kind", "Images", "Detected", "AUC"), *rows]


def detector_lines(summary: Mapping[str, Any]) -> list[str]:
    """An evaluation's summary, for the terminal."""
    lines = [f"Images: {summary['good']:,} good, {summary['defective']:,} defective"]
    lines += [f"{title}: {with_interval(summary, name)}" for name, title in DETECTOR_MEASURES.items()]
    lines[-1] += f"; promised: {_rate(summary['false_alarms'])}"
    lines += [f"{title}: {summary[name]:.4f}" for name, title in PIXEL_MEASURES.items() if summary.get(name)]
    lines += basis(summary)
    if summary["unreadable"]:
        lines.append(f"Left out as unreadable: {summary['unreadable']:,}")
    lines += [f"Warning: {sentence}" for sentence in detector_cautions(summary)]
    return lines + (["", table(kind_rows(summary))] if len(summary["kinds"]) > 1 else [])
