"""Some inputs decoded once, with a model's answers, for trying many variants on them."""

from dataclasses import dataclass

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.geometry import Fitted
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.batches import MODEL, Batch
from dfonnx.runtime.executor import Source
from dfonnx.runtime.subject import Subject
from dfonnx.runtime.variants import Variant
from dfonnx.study.study import Study
from dfonnx.tasks.predictions import Predictions
from dfonnx_kernels.statistics import MEAN


@dataclass(frozen=True)
class Snapshot:
    index: np.ndarray
    images: Fitted
    predictions: Predictions


def take_snapshot(
    study: Study[ModelSettings], subject: Subject, indices: np.ndarray | None, counted: bool = True
) -> Snapshot:
    return study.executor.run(_snapshot, {MODEL: Source(subject.untouched, study.data)}, indices, counted=counted)


def fitted_images(study: Study[ModelSettings], subject: Subject, indices: np.ndarray) -> Fitted:
    """These inputs as the model is fed them. It is not run."""
    return study.executor.run(_images, {MODEL: Source(subject.untouched, study.data)}, indices)


def predict_on(study: Study[ModelSettings], variant: Variant, images: Fitted, counted: bool = True) -> Predictions:
    """Nothing is decoded again, so this costs the forward passes and no more."""
    source = Source(variant, Dataset("the images in memory", images))
    return study.executor.run(predict, {MODEL: source}, counted=counted)


def _snapshot(batch: Batch) -> Snapshot:
    return Snapshot(batch.indices, batch.model.images, batch.model.predict())


def _images(batch: Batch) -> Fitted:
    return batch.model.images


def predict(batch: Batch) -> Predictions:
    """The plainest job."""
    return batch.model.predict()


def map_means(batch: Batch) -> np.ndarray:
    """[image, map]"""
    return batch.model.observe().statistics[0, :, MEAN]
