"""The mends of a QDQ graph, the cheapest first (docs/quantization.md)."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from dfonnx.commands.compare.interventions import Laboratory
from dfonnx.graph.integer_share import integer_multiplications
from dfonnx.graph.operators import PRODUCTS
from dfonnx.graph.quantization.anatomy import Site, Weight
from dfonnx.graph.quantization.plan import Coding, Plan, apply
from dfonnx.measures.tally import agreement_of
from dfonnx.study.snapshots import predict_on
from dfonnx.tasks.predictions import Predictions

INTEGER_SHARE = 0.9  # of the candidate's integer multiplications, which must stay
GAIN = 0.03  # the share of the remaining loss that a mend must return
COSTLY_GAIN = 0.12  # the same for one that makes the model slower
PORTABLE_LOSS = 0.25  # by which the loss may grow, so that no processor saturates
SLOW_SHARE, FAR = 0.25, 0.015  # of the multiplications may use slower kernels, unless the target is this far off
LUCK = 0.2  # the share of the loss by which a good plan may look worse on a few images
FLOAT_ROUNDS, FLOAT_TRIES = 4, 2


class Mender:
    def __init__(self, lab: Laboratory, target: float, risky: Callable[[Plan], list[Weight]]) -> None:
        self.lab, self.anatomy, self.target, self.risky = lab, lab.anatomy, target, risky
        self.plan = Plan()
        self.found = predict_on(lab.study, lab.variant(self.plan), lab.images)
        self.loss, self.agreement = lab.distance(self.found), self._agreement(self.found)
        self._harmful: Iterator[Site] | None = None

    def mend(self, is_short: bool) -> Plan:
        """`is_short` says that other images have shown the target to be missed."""
        steps = (self._misfit_ranges, self._float_tail, self._weights, self._biases, self._all_ranges, self._unsigned)
        for step in (*steps, *[self._float_nodes] * FLOAT_ROUNDS):
            # One more mistake than was seen must fit too, or luck on a few images would end the search.
            is_met = self.agreement >= min(self.target + 1 / len(self.lab.wanted), 1)
            if is_met and not (is_short and self.plan == Plan()):
                break
            if not step() and step == self._float_nodes:
                break
        # A file that saturates gives other answers on other processors, so that is worth a little loss.
        risky = self.risky(self.plan)
        if not self._try(self.plan.coded(risky, Coding.SEVEN), -PORTABLE_LOSS):
            self._try(self.plan.coded(risky, Coding.UNSIGNED), -PORTABLE_LOSS)
        return self.plan

    def _agreement(self, found: Predictions) -> float:
        metric = agreement_of(self.lab.study.task)
        return metric.compute(metric.update(found, self.lab.baseline.task.answers(self.lab.wanted))) or 0.0

    def _try(self, plan: Plan, gain: float = GAIN) -> bool:
        """A few images come first, and most bad plans go no further."""
        if plan == self.plan:
            return False
        lab, variant = self.lab, self.lab.variant(plan)
        found = predict_on(lab.study, variant, lab.images[: lab.few])
        if lab.distance(found) > (1 - gain + LUCK) * lab.distance(self.found[: lab.few]):
            return False
        if len(lab.images) > lab.few:
            found = type(found).join([found, predict_on(lab.study, variant, lab.images[lab.few :])])
        if (loss := lab.distance(found)) > (1 - gain) * self.loss:
            return False
        # Only the runtime knows which products it fuses.
        if plan.removed != self.plan.removed and self._measured_work(plan) < self._least_work:
            return False
        self.plan, self.found, self.loss, self.agreement = plan, found, loss, self._agreement(found)
        return True

    def _with_ranges(self, sites: list[Site]) -> Plan:
        return self.plan.with_grids({site: self.lab.activations[site].best(site) for site in sites})

    def _misfit_ranges(self) -> bool:
        return self._try(
            self._with_ranges([each for each in self.anatomy.sites if self.lab.activations[each].is_misfit(each)])
        )

    def _all_ranges(self) -> bool:
        return self._try(self._with_ranges([site for site in self.anatomy.sites if site not in self.plan.removed]))

    def _float_tail(self) -> bool:
        """After the last product, floats cost no integer multiplication. That splits a quantizer of unlike fields."""
        needed = {weight.exit for weight in self.anatomy.products if weight.op == "Conv"}
        tail = [site for site in self.anatomy.sites if site.is_last and site not in needed]
        # Without its quantizer, a matrix product may leave the integers.
        exits = {weight.exit for weight in self.anatomy.products}
        return self._try(self._without(tail)) or self._try(self._without([site for site in tail if site not in exits]))

    def _weights(self) -> bool:
        products = self.anatomy.products
        plan = self.plan.coded(products, Coding.SEVEN)
        return self._try(plan.coded([each for each in products if each.is_depthwise], Coding.EIGHT))

    def _biases(self) -> bool:
        means = {}
        for weight in self.anatomy.products:
            inputs = weight.original.shape[0 if weight.axis else 1] * weight.groups
            if (
                weight.entry
                and weight.op != "MatMul"
                and len(mean := self.lab.activations[weight.entry].means) == inputs
            ):
                means[weight] = mean
        return self._try(replace(self.plan, means=means))

    def _unsigned(self) -> bool:
        """The eighth bit back, without saturation. That is slower on x86, so the smallest products go first."""
        seven = [weight for weight, coding in self.plan.codings.items() if coding is Coding.SEVEN]
        seven.sort(key=lambda weight: 0 if weight.entry and weight.entry.is_first else self._work(weight))
        spent = itertools.accumulate(map(self._work, seven))
        most = SLOW_SHARE * self._integer_work(Plan())
        small = [weight for weight, work in zip(seven, spent, strict=True) if work <= most]
        helped = self._try(self.plan.coded(small, Coding.EIGHT_UNSIGNED))
        is_far = self.agreement < self.target - FAR
        return (is_far and self._try(self.plan.coded(seven, Coding.EIGHT_UNSIGNED), 2 * COSTLY_GAIN)) or helped

    def _float_nodes(self) -> bool:
        """The harmful quantizers that are cheapest to do without."""
        least = INTEGER_SHARE * self._integer_work(Plan())
        sites = [each for each in self.anatomy.sites if each not in self.plan.removed]
        affordable = [each for each in sites if self._integer_work(self.plan.without([each])) >= least]
        exact = self.plan.coded(
            [each for each in self.anatomy.products if each not in self.plan.codings], Coding.UNSIGNED
        )
        # Each is tried with all the others removed, so one ranking serves every round.
        self._harmful = self._harmful or self.lab.harmful_sites(exact, affordable)
        worst = (each for each in self._harmful if each in affordable)
        return any(self._try(self._without([site]), COSTLY_GAIN / 2) for site in itertools.islice(worst, FLOAT_TRIES))

    @functools.cached_property
    def _least_work(self) -> float:
        return INTEGER_SHARE * self._measured_work(Plan())

    def _measured_work(self, plan: Plan) -> int:
        subject = self.lab.study.subject
        inputs = subject.feed.sample_inputs()
        folder = subject.require_graph("requantize").model.folder
        return integer_multiplications(apply(self.anatomy, plan, sorts=False), folder, inputs)[0]

    def _without(self, sites: list[Site]) -> Plan:
        """A node's quantized constants, such as a detector's anchors, go to float with its result."""
        makers = {site.maker for site in sites}
        constants = [each for each in self.anatomy.weights if each.name in makers and each.op not in PRODUCTS]
        return self.plan.without(sites).coded(constants, Coding.FLOAT)

    def _integer_work(self, plan: Plan) -> float:
        return sum(self._work(weight) for weight in self.anatomy.products if plan.fuses(weight))

    def _work(self, weight: Weight) -> float:
        """Its multiplications for one image."""
        channels = weight.original.shape[weight.axis or 0]
        return (self.lab.activations[weight.exit].size if weight.exit else channels) * weight.original.size / channels
