import numpy as np

from dfonnx.study.concluding import conclude
from dfonnx.study.opening import open_study
from dfonnx.study.snapshots import predict
from tests.toys.census.result import CensusResult


def census(model, data, settings):
    with open_study("census", model, data, settings) as study:
        counts = np.bincount(study.task.answers(study.run(predict, study.sources())))
        return conclude(study, CensusResult, commonest=np.argsort(-counts, kind="stable")[: settings.top].tolist())
