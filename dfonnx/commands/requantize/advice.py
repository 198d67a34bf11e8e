"""A plan in words: what was changed, and the settings that avoid the damage in ONNX Runtime's own quantizer."""

import onnx

from dfonnx.commands.requantize.result import Change
from dfonnx.graph.quantization.anatomy import Anatomy
from dfonnx.graph.quantization.plan import Coding, Plan


def changes(anatomy: Anatomy, plan: Plan) -> list[Change]:
    listed = []
    for site in anatomy.sites:
        if site in plan.removed:
            listed.append(Change(site.name, "removed, so its values stay in float"))
        elif grid := plan.grids.get(site):
            words = f"the range {grid.low:.3g} to {grid.high:.3g}, not {site.grid.low:.3g} to {site.grid.high:.3g}"
            listed.append(Change(site.name, words))
    for weight in anatomy.weights:
        actions = [plan.codings[weight].value] if weight in plan.codings else []
        if actions := actions + ["a corrected bias"] * (weight in plan.means):
            listed.append(Change(weight.name, " and ".join(actions)))
    return listed


def nodes_to_exclude(anatomy: Anatomy, plan: Plan, known: set[str]) -> list[str]:
    """By their names in the float model, which are `known`.

    The quantizer leaves a tensor in float only if the node that makes it and all that read it are excluded.
    """
    around = (name for site in anatomy.sites if site in plan.removed for name in (site.maker, *site.readers))
    names = (name if name in known else name.removesuffix("_quant") for name in around)
    return [name for name in dict.fromkeys(names) if name in known]


def quantizer_settings(plan: Plan, excluded: list[str]) -> dict[str, object]:
    """Arguments of `onnxruntime.quantization.quantize_static`."""
    codings = set(plan.codings.values())
    settings: dict[str, object] = {}
    recoded = {Coding.SEVEN, Coding.EIGHT, Coding.EIGHT_UNSIGNED}
    if any(weight.is_narrow and coding in recoded for weight, coding in plan.codings.items()):
        settings["weight_type"] = onnx.TensorProto.INT8  # it takes this number for QuantType.QInt8, which is no JSON
    if codings & recoded:
        settings["per_channel"] = True
    if codings & {Coding.SEVEN, Coding.EIGHT_UNSIGNED, Coding.UNSIGNED}:
        settings["reduce_range"] = True
    return settings | ({"nodes_to_exclude": excluded} if excluded else {})
