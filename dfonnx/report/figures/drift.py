"""Figures of drift."""

from __future__ import annotations

from dfonnx.report.figures.kinds import Card, Cards, Figure, Picture, Words
from dfonnx.results.drift import DriftResult


def drift(result: DriftResult, brief: bool) -> list[Figure]:
    cards = [
        Card(
            [Picture(each.picture, each.id)],
            [Words(f"{each.distance:.1f} times as far", "strong")],
            f"input {each.id}",
            {"id": each.id, "distance": each.distance},
        )
        for each in result.moved_inputs
        if each.picture
    ]
    title = "The images that moved most" if result.drifted else "The most unusual images"
    note = (
        f"{len(cards):,} of {result.data.count:,}, by how far their feature maps lie from the reference's mean. "
        "A typical image of the reference has the distance 1."
    )
    return [Cards(title=title, note=note, cards=cards)] if cards else []
