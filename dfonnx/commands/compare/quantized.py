"""Why a quantized model lost its answers, found by undoing its parts (docs/quantization.md)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dfonnx.commands.compare.interventions import Laboratory, worst_first
from dfonnx.commands.compare.result import Origin
from dfonnx.graph.quantization.anatomy import Site, Weight
from dfonnx.graph.quantization.plan import Coding, Plan

RANKED = 3  # quantizers
ALONE = 0.2  # a share of the loss: the least that makes one quantizer the cause, and that makes others count too


@dataclass(frozen=True)
class Cause:
    origin: Origin
    returned: dict[str, float] = field(
        default_factory=dict
    )  # the share of the loss, for the quantizers that were tried


def find_cause(lab: Laboratory) -> Cause | None:
    """None if the models differ as much without any quantization."""
    unrounded = lab.exact.without(lab.anatomy.sites)
    whole, exact, weights, rest = map(lab.loss, (Plan(), lab.exact, unrounded, lab.in_float))
    shares = np.array([whole - exact, exact - weights, weights - rest, rest]) / max(whole, 1e-30)
    # A model that is ruined either way differs by chance, which is no sign of saturation.
    shares[0] *= exact < 0.75 * whole
    kind = int(shares.argmax())
    if kind == 3 or not whole:
        return None
    if kind == 1:
        return _quantizer(lab, exact, whole, min(shares[1], 1.0))
    return _saturation(lab, whole, shares[0]) if kind == 0 else _weights(lab, unrounded, weights, whole)


def _saturation(lab: Laboratory, whole: float, share: float) -> Cause:
    def returned(weights: Sequence[Weight]) -> float:
        return 1 - lab.loss(Plan().coded(weights, Coding.UNSIGNED)) / whole

    worst = next(worst_first([each for each in lab.anatomy.products if not each.is_depthwise], returned))
    own = max(returned([worst]), 0)
    words = (
        f"This processor's integer kernels saturate, most of all in '{worst.name}'. Exact sums there return {own:.0%} "
        f"of the loss, and everywhere {share:.0%}. The file would lose less on a processor with VNNI."
    )
    return Cause(Origin("saturation", worst.name, _layer(lab, worst.name), None, words, own))


def _quantizer(lab: Laboratory, exact: float, whole: float, share: float) -> Cause:
    def returned(sites: Sequence[Site]) -> float:
        return float(np.clip((exact - lab.loss(lab.exact.without(sites))) / whole, 0, 1))

    sites, shares = lab.anatomy.sites, {}
    for site in itertools.islice(lab.harmful_sites(lab.exact, sites), RANKED):
        shares[site] = returned([site])
        if sum(shares.values()) > 0.7 * share:
            break
    worst = max(shares, key=lambda site: shares[site])
    effect = f"Removing it returns {shares[worst]:.0%} of the loss."
    misfits = [site for site in sites if lab.activations[site].is_misfit(site)]
    if len(misfits) > 1 and (together := returned(misfits)) > max(shares[worst] + ALONE, 2 * ALONE):
        worst = misfits[0]
        shares[worst] = together
        effect = (
            f"It is the first of {len(misfits)} with a wrong range. Removing them returns {together:.0%} of the loss."
        )
    elif shares[worst] < ALONE:
        effect += f" The damage is spread: removing every quantizer returns {share:.0%}."
    title = "input quantizer" if worst.is_first else "quantizer"
    words = f"The {title} {worst.name} {lab.activations[worst].fault(worst)}. {effect}"
    kind, layer = ("input", 0) if worst.is_first else ("quantizer", _layer(lab, worst.maker))
    origin = Origin(kind, worst.name, layer, None, words, shares[worst])
    return Cause(origin, {site.name: value for site, value in shares.items()})


def _weights(lab: Laboratory, unrounded: Plan, before: float, whole: float) -> Cause:
    def returned(weights: Sequence[Weight]) -> float:
        return (before - lab.loss(unrounded.coded(weights, Coding.FLOAT))) / whole

    worst = next(worst_first(lab.anatomy.weights, returned))
    own, layer = float(np.clip(returned([worst]), 0, 1)), _layer(lab, worst.name)
    shared = ", whose channels share one step" if worst.steps.size == 1 and worst.is_product else ""
    words = (
        f"The damage is in the quantized weights, most of all in '{worst.name}'{shared}. "
        f"The baseline's weights there return {own:.0%} of the loss."
    )
    return Cause(Origin("head" if layer is None else "layer", worst.name, layer, None, words, own))


def _layer(lab: Laboratory, node: str) -> int | None:
    owners = [layer for layer in lab.study.subject.all_layers if node in layer.nodes]
    return min(owners, key=lambda layer: layer.depth).index if owners else None
