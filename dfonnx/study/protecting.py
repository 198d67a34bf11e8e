"""Refusing, before the work, any output that could not be written or would cost the user a file."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from dfonnx.errors import SettingsError
from dfonnx.files import check_output
from dfonnx.graph.saving import was_written, weights_path
from dfonnx.options.shared import ModelSettings, PathLike
from dfonnx.runs import folders
from dfonnx.study.saved import is_profile

# The options that name a file to write, each with how to know one that dfonnx wrote and nobody has changed.
_TARGETS: dict[str, Callable[[Path], bool]] = {"to": was_written, "save_profile": is_profile}
_SOURCES = ("classes", "class_map", "labels", "config")


def protect(settings: ModelSettings, inputs: Iterable[Path], names: Sequence[str] = ()) -> None:
    """`names` are the run folder's files, beyond those that every run has."""
    named = (getattr(settings, name, None) for name in _SOURCES)
    inputs, names = (
        [*inputs, *(each for each in named if isinstance(each, Path))],
        [folders.RESULT, folders.REPORT, *names],
    )
    for option, is_ours in _TARGETS.items():
        if (target := getattr(settings, option, None)) and not settings.writes_folder:
            check_output(target, inputs, may_replace=settings.force or is_ours(target))
            if settings.out and target.resolve() in {Path(settings.out, name).resolve() for name in names}:
                raise SettingsError(f"{target} is one of the run's own files. Choose another name.")
    if settings.out:
        folders.check_folder(Path(settings.out), names, inputs, force=settings.force)


def protect_weights(settings: ModelSettings, inputs: Iterable[Path]) -> None:
    """For a model with external weights, which a written one has too."""
    if (target := getattr(settings, "to", None)) and target.suffix != ".toml" and not settings.writes_folder:
        check_output(weights_path(target), inputs, may_replace=settings.force or was_written(target))


def model_to_write(to: PathLike | None) -> Path:
    if not to:
        raise SettingsError("Name the model to write with -o OUT.onnx.")
    return Path(to)
