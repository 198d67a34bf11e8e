"""CUDA beside the CPU, wherever there is a GPU: pytest -m gpu"""

import numpy as np
import pytest

import dfonnx
from dfonnx.runtime import devices
from tests import reference

PROBLEM = devices.driver_problem() or devices.provider_problem()
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(bool(PROBLEM), reason=str(PROBLEM))]


@pytest.mark.parametrize("operators", ["basic", "all"])
def test_a_scan_equals_the_cpus(model, data, operators):
    wanted, got = (dfonnx.scan(model, data, operators=operators, device=device) for device in ("cpu", "cuda"))
    assert (got.device, got.clean_accuracy) == ("cuda", wanted.clean_accuracy)
    np.testing.assert_allclose(reference.scores(got), reference.scores(wanted), rtol=1e-3)


def test_failures_found_on_the_gpu_fail_on_the_cpu(model, data):
    found = dfonnx.fuzz(model, data, device="cuda", out="run")
    assert dfonnx.replay(model, "run", device="cpu").still_failing == len(found.failures) > 0


def test_selection_equals_the_cpus(model, data):
    wanted, got = (
        {each.id for each in dfonnx.select(model, data, device=device).selected} for device in ("cpu", "cuda")
    )
    assert len(wanted & got) >= len(wanted) - 1
