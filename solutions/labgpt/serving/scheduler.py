"""Continuous batching: each step takes whichever sequences are running, and one that ends gives
its slot and its pages to the next in the queue. Nothing here knows a model or a level."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpulab import LabError
from labgpt.model.interface import Sampling
from labgpt.noise import derive_keys
from labgpt.sampling import NOT_FINITE, after_overflow
from labgpt.serving.backend import LAST_DRAWN, Row
from labgpt.serving.pages import PAGE_SIZE, PageAllocator


@dataclass(eq=False)
class Request:
    """Up to `count` ids to follow `prompt`. A stop id ends them, and is left out."""

    prompt: Sequence[int]
    count: int
    sampling: Sampling = Sampling(1.0)
    seed: int = 0
    stop_ids: Collection[int] = ()
    output: list[int] = field(default_factory=list, init=False)
    finished: bool = field(default=False, init=False)

    def most_positions(self, context: int) -> int:
        """How much of the cache it can come to hold. Its last token is never fed in."""
        return min(context, len(self.prompt) + self.count - 1)


@dataclass(eq=False, slots=True)
class SequenceState:
    """`length` and `drawn` are stored, not computed: the host has only microseconds for a row."""

    request: Request
    noise_keys: Iterator[int]  # for the tokens yet to be drawn
    window: list[int]  # the tokens that the model is to see, as far as the host knows them
    length: int  # of the window, with the tokens in flight
    in_flight: int = 0  # tokens after the window, which steps that are under way will draw
    drawn: int = 0  # tokens of the output, with those in flight
    cached: int = 0  # positions whose keys and values are in the cache, or on their way
    slot: int = -1
    page_table: list[int] = field(default_factory=list)


class Step(NamedTuple):
    rows: list[Row]
    drawing: list[SequenceState]  # whose the step's tokens will be


class Scheduler:
    """First come, first served. It can plan a step before the last one's tokens are known.

    A step has up to `step_rows` rows: one for each of up to `slots` sequences, and the rest for
    prompts. So a long prompt goes in by chunks, and holds up nobody's decoding.
    """

    def __init__(self, context: int, slots: int, pages: int, step_rows: int):
        self.context, self.step_rows = context, max(step_rows, slots)
        self.allocator = PageAllocator(pages)
        self.waiting: deque[SequenceState] = deque()
        self.running: list[SequenceState] = []  # the oldest first
        self.preemptions = 0
        self._free_slots = list(reversed(range(slots)))

    def submit(self, request: Request) -> None:
        needed, capacity = request.most_positions(self.context), self.allocator.total * PAGE_SIZE
        if not request.count:
            request.finished = True
        elif needed > capacity:
            raise LabError(
                f"A prompt and its continuation need {needed:,} tokens of KV cache, and it holds "
                f"{capacity:,}: raise --cache-tokens."
            )
        else:
            window, noise_keys = list(request.prompt[-self.context :]), derive_keys(request.seed)
            self.waiting.append(SequenceState(request, noise_keys, window, len(window)))

    def schedule(self) -> Step:
        """The next step. It is empty if all is done, or if nothing can go on before a `record`."""
        self._grow()
        self._admit()
        step, spare = Step([], []), self.step_rows - len(self.running)
        for sequence in self.running:
            cached, last = sequence.cached, sequence.length - 1
            extra = min(spare, last - cached)
            spare -= extra
            if cached < last:
                self._prefill(sequence, min(cached + 1 + extra, last), step)
            if cached + extra == last:
                self._draw(sequence, cached, step)
        for sequence in step.drawing:
            if sequence.drawn == sequence.request.count:
                self._evict(sequence)  # steps run in order, so a later one may reuse its pages
            elif sequence.length > self.context:
                self._requeue(sequence)
        return step

    def record(self, step: Step, tokens: Sequence[int]) -> list[Request]:
        """Take in what `step` drew, and return the requests that it has finished."""
        finished = []
        for sequence, token in zip(step.drawing, tokens, strict=True):
            request = sequence.request
            sequence.in_flight -= 1
            if request.finished:  # this step was planned before its stop id was seen
                continue
            if token < 0:
                raise LabError(NOT_FINITE)
            if token in request.stop_ids:
                self._drop(sequence)
            else:
                sequence.window.append(token)
                request.output.append(token)
                request.finished = len(request.output) == request.count
            if request.finished:
                finished.append(request)
        return finished

    def _grow(self) -> None:
        """Find room for each sequence's next token. If there is none, the youngest gives way."""
        for sequence in list(self.running):
            table, length = sequence.page_table, sequence.length
            if length <= PAGE_SIZE * len(table):
                continue
            while sequence.slot >= 0 and not self.allocator.grow(table, length):
                self._requeue(self.running[-1])
                self.preemptions += 1

    def _admit(self) -> None:
        # One that was put back waits for its own tokens, since its prefill must name them all.
        while self.waiting and self._free_slots and not self.waiting[0].in_flight:
            sequence = self.waiting[0]
            if sequence.length > self.context:
                sequence.window = after_overflow(sequence.window, self.context)
                sequence.length = len(sequence.window)
            if not self.allocator.grow(sequence.page_table, sequence.length):
                return
            sequence.slot = self._free_slots.pop()
            self.running.append(self.waiting.popleft())

    def _prefill(self, sequence: SequenceState, end: int, step: Step) -> None:
        """Rows for the positions up to `end`, which draw nothing."""
        for position in range(sequence.cached, end):
            token, page = sequence.window[position], sequence.page_table[position // PAGE_SIZE]
            step.rows.append(Row(token, position, sequence.slot, page, sequence.cached))
        sequence.cached = end

    def _draw(self, sequence: SequenceState, cached: int, step: Step) -> None:
        """The row of its last position. `cached` is from before this step."""
        position, key = sequence.length - 1, next(sequence.noise_keys)
        token = LAST_DRAWN if sequence.in_flight else sequence.window[position]
        page, sampling = sequence.page_table[position // PAGE_SIZE], sequence.request.sampling
        step.rows.append(Row(token, position, sequence.slot, page, cached, key, sampling))
        step.drawing.append(sequence)
        sequence.cached = sequence.length
        sequence.length += 1
        sequence.in_flight += 1
        sequence.drawn += 1

    def _evict(self, sequence: SequenceState) -> None:
        self.running.remove(sequence)
        self.allocator.release(sequence.page_table)
        self._free_slots.append(sequence.slot)
        sequence.slot, sequence.cached = -1, 0

    def _requeue(self, sequence: SequenceState) -> None:
        """Its keys and values will be computed again."""
        self._evict(sequence)
        self.waiting.appendleft(sequence)

    def _drop(self, sequence: SequenceState) -> None:
        sequence.request.finished = True
        if sequence.slot >= 0:
            self._evict(sequence)
        elif sequence in self.waiting:
            self.waiting.remove(sequence)
