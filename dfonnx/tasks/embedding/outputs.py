"""Telling which of a model's outputs is an embedding."""

import numpy as np

from dfonnx.tasks.clues import Clues, Output

TOKENS = "last_hidden_state"
# The first is preferred: CLIP's `pooler_output` has not been projected yet.
_NAMES = ("image_embeds", "pooler_output", "embedding", "embeddings")
_INTERMEDIATE = (TOKENS, "hidden_states", "attentions")
# Hugging Face's `model_type`s whose first token stands for the image.
_WITH_CLASS_TOKEN = ("vit", "deit", "dinov2", "dinov2_with_registers", "dinov3_vit", "vit_msn")
SMALLEST = 5  # a shorter unit vector is a direction or a rotation


def is_tokens(output: Output) -> bool:
    return output.name == TOKENS and len(output.shape) == 2 and not (output.is_vector or output.ragged)


def candidates(clues: Clues) -> list[Output]:
    """The outputs that could be read as an embedding, the likeliest first."""
    vectors = [each for each in clues.useful if each.is_vector and each.size > 1]
    named = [each for name in _NAMES for each in vectors if each.name == name]
    return named[:1] or [each for each in vectors if _has_length_one(clues, each)] or vectors or _tokens(clues)


def evidence(clues: Clues) -> str | None:
    """Why the first candidate is surely an embedding, if it is, and the model gives no other answer."""
    output = next(iter(candidates(clues)), None)
    others = [each.name for each in clues.useful if each != output]
    if output is None or not all(name in _NAMES or name.startswith(_INTERMEDIATE) for name in others):
        return None
    if output.name in _NAMES:
        return "of its name"
    if _has_length_one(clues, output):
        return "it has length 1"
    if not _is_headless(clues):
        return None
    # Someone may have put a head of their own on such a model, and left its config.json beside it.
    is_scores = "logit" in output.name.lower() or output.size < SMALLEST or _are_shares(clues, output)
    fits = clues.config.get("model_type") in _WITH_CLASS_TOKEN if is_tokens(output) else not is_scores
    return "config.json names a model without a head" if fits else None


def _tokens(clues: Clues) -> list[Output]:
    return [each for each in clues.useful if is_tokens(each)]


def _has_length_one(clues: Clues, output: Output) -> bool:
    lengths = np.linalg.norm(clues.values(output).astype(np.float64), axis=1)
    # A confident softmax has length 1 too.
    return output.size >= SMALLEST and bool(np.allclose(lengths, 1, atol=0.01)) and not _are_shares(clues, output)


def _are_shares(clues: Clues, output: Output) -> bool:
    values = clues.values(output)
    sum_to_one = values.min() >= 0 and np.allclose(values.sum(axis=1), 1, atol=0.02)
    return bool(sum_to_one) or output.operator in ("Softmax", "LogSoftmax", "Sigmoid")


def _is_headless(clues: Clues) -> bool:
    """Such as Dinov2Model, and unlike Dinov2ForImageClassification."""
    names = clues.config.get("architectures")
    if not names or not isinstance(names, list):
        return False
    return all(str(name).endswith(("Model", "ModelWithProjection")) for name in names)
