"""The pictures that any command's page may have."""

from dfonnx.errors import some
from dfonnx.report.kinds import Card, Cards, Picture, Words
from dfonnx.runs.result import Result


def patches(result: Result) -> Cards:
    cards = [
        Card(
            [Picture(each.picture, "the patches that excite it most")],
            [Words(f"Layer {each.layer_index}, channel {each.channel}", "strong")],
            f"It responds most to these patches, of {some(each.ids, 3)}.",
            {"layer_index": each.layer_index, "channel": each.channel},
        )
        for each in result.patches
    ]
    return Cards(title="What these maps respond to", layout="pairs", cards=cards)
