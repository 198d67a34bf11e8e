"""The few batch sizes at which a model runs on a GPU, where every new size makes cuDNN plan each convolution again."""

from dataclasses import dataclass

from dfonnx.runtime.program import Program

# An image's maps are held for it and for its mutant. ONNX Runtime is allowed as much again, for its own tensors.
COPIES = 4
RATIO = 8  # between one size and the next
UNFED_ROOM = 2 << 30


@dataclass(frozen=True)
class Gpu:
    room: int = UNFED_ROOM  # the bytes that batches may take
    fed: bool = False  # without numba-cuda it has no feeder, and each thread runs its own batches from host memory

    def largest_batch(self, program: Program) -> int:
        batch = program.gpu_batch
        while batch > 1 and footprint(program, batch) > self.room:
            batch //= 2
        return program.step or (batch if self.fed else max(batch, program.batch))


def footprint(program: Program, batch: int) -> int:
    return COPIES * program.weight * batch


def batch_sizes(program: Program, largest: int) -> list[int]:
    """The largest, a middle one and the smallest."""
    return [program.step or -(-largest // RATIO**number) for number in range(3)]


def size_for(program: Program, largest: int, count: int) -> int:
    """The size at which `count` images take least time, with padding. Starting a pass costs about a middle batch."""
    sizes = batch_sizes(program, largest)
    return min(sizes, key=lambda size: -(-count // size) * (size + sizes[1]))
