import os
import signal
import socket

import numpy as np
import pytest
from distributed import Client, LocalCluster

import dfonnx
from dfonnx.options.shared import Settings
from dfonnx.study.opening import open_study
from dfonnx.study.snapshots import predict_on, take_snapshot
from tests import reference
from tests.graphs import first_weight

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    addresses = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **addresses) as running:
        yield running


def test_every_analysis_equals_the_local_one(cluster, model, data):
    def both(function, *sources, **options):
        return function(*sources, **options), function(*sources, scheduler=cluster.scheduler_address, **options)

    local, remote = both(dfonnx.select, model, data)
    assert [each.id for each in local.selected] == [each.id for each in remote.selected]
    local, remote = both(dfonnx.fuzz, model, data, limit=40)
    assert local.failures == remote.failures != []
    local, remote = both(dfonnx.compare, model, model, data)
    assert (local.maps, local.mutated_accuracy) == (remote.maps, remote.mutated_accuracy)
    local, remote = both(dfonnx.gate, model, data, max_flip_rate=0.5)
    assert local.checks == remote.checks


def test_a_scan_survives_a_worker_that_is_killed_half_way(cluster, model, fashion):
    with Client(cluster, set_as_default=False) as client:
        victims = list(client.run(os.getpid).values())[:1]

    def kill(step, done, total):
        if victims and total / 4 < done < total:
            os.kill(victims.pop(), signal.SIGKILL)

    got = dfonnx.scan(model, fashion, mutants=8, scheduler=cluster.scheduler_address, progress=kill)
    wanted = dfonnx.scan(model, fashion, mutants=8)
    assert not victims
    np.testing.assert_allclose(reference.scores(got), reference.scores(wanted), rtol=1e-6)
    assert (got.operators, got.forward_passes) == (wanted.operators, wanted.forward_passes)


def test_an_unreachable_scheduler_is_a_clear_error(run, model, npz):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        done = run("scan", model, npz, "--scheduler", f"tcp://127.0.0.1:{unused.getsockname()[1]}")
    assert (done.returncode, "No Dask scheduler answers" in done.stderr) == (3, True)


def test_workers_let_go_of_variants(cluster, model, data):
    with Client(cluster, set_as_default=False) as client:

        def held():
            return max(client.run(lambda dask_worker: sum("dfonnx" in name for name in dask_worker.plugins)).values())

        with open_study("scan", model, data, Settings(scheduler=cluster.scheduler_address)) as study:
            snapshot = take_snapshot(study, study.subject, np.arange(8))
            name, weight = first_weight(model)
            for factor in range(12):
                seen = predict_on(study, study.subject.with_weights({name: weight * factor}), snapshot.images)
                assert held() <= 2  # the untouched model, and this one
                assert np.array_equal(seen.rows, snapshot.predictions.rows) == (factor == 1)
        assert held() == 0


def test_a_users_exception_comes_back_from_a_worker(cluster, model, data):
    def function(values, home=os.getpid()):  # noqa: B008
        if os.getpid() != home:
            raise KeyError("only on a worker")
        return values.reshape(len(values), -1)[:, :10]

    with pytest.raises(KeyError, match="only on a worker"):
        dfonnx.select(function, data, scheduler=cluster.scheduler_address)
