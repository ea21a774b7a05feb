"""A step at the cuda level: a copy in, one CUDA graph, and a copy out. The host waits for none."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

import gpulab
from gpulab.cuda.memory import DeviceArray, memory_for
from labgpt.model.fused.graph import Replayed
from labgpt.model.fused.linears import sampling_arguments
from labgpt.model.fused.paged_step import PADDING, ROW, ROW_MULTIPLE, PagedStep
from labgpt.model.fused.parameters import Parameters
from labgpt.serving.backend import Row


class CudaBackend:
    lookahead = 2

    def __init__(self, parameters: Parameters, slots: int, pages: int):
        self._vocab_size, self._memory = parameters.config.vocab_size, memory_for("cuda")
        self._step = PagedStep(parameters, self._memory, slots, pages)
        self._graphs: dict[int, tuple[DeviceArray, Replayed]] = {}

    def step(self, rows: Sequence[Row]) -> Callable[[], list[int]]:
        V = self._vocab_size
        table = [row[:6] + sampling_arguments(row.sampling, V) for row in rows if row.sampling]
        drawing = len(table)
        table += [row[:6] + PADDING[6:] for row in rows if not row.sampling]
        size = max(ROW_MULTIPLE, 1 << (len(rows) - 1).bit_length())  # so that graphs are few
        on_device, graph = self._graph(size)
        table += [PADDING] * (size - len(rows))
        staged = _start_write(on_device, np.array(table, ROW).view(np.int32))
        graph()
        drawn = self._memory.start_read(self._step.drawn)

        def tokens(_kept_until_copied: np.ndarray = staged) -> list[int]:
            return list(drawn()[:drawing].tolist())

        return tokens

    def last_logits(self) -> np.ndarray:
        """(slots, V). The first rows are those that drew a token in the latest step."""
        return self._memory.read(self._step.logits)[:, : self._vocab_size]

    def _graph(self, size: int) -> tuple[DeviceArray, Replayed]:
        if size not in self._graphs:
            rows = self._memory.empty(size * len(PADDING), np.int32)
            launches = partial(self._step.launch, rows, self._step.activations(size))
            self._graphs[size] = rows, Replayed(launches)
        return self._graphs[size]


def _start_write(target: DeviceArray, values: np.ndarray) -> np.ndarray:
    """Queue a copy from pinned memory, which is returned. One from pageable memory may wait."""
    if gpulab.gpu() is None:
        target[...] = values
        return values
    import cupyx

    pinned: np.ndarray = cupyx.empty_like_pinned(values)
    pinned[...] = values
    target.data.copy_from_host_async(pinned.ctypes.data, pinned.nbytes)
    return pinned
