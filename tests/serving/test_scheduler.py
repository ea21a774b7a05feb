"""The scheduler against a model of integers, which any wrong page or token would derail."""

from collections import deque
from itertools import islice

import numpy as np
import pytest

from gpulab import LabError
from labgpt.noise import derive_key, derive_keys
from labgpt.serving.backend import LAST_DRAWN
from labgpt.serving.pages import PAGE_SIZE, PageAllocator, pages_for
from labgpt.serving.scheduler import Request, Scheduler

VOCABULARY = 30


def next_token(window, key):
    return hash((*window, key)) % VOCABULARY


def alone(request, context):
    window, output = list(request.prompt[-context:]), []
    for i in range(request.count):
        window = window[-max(1, context // 2) :] if len(window) > context else window
        window.append(next_token(window, derive_key(request.seed, i)))
        if window[-1] in request.stop_ids:
            break
        output.append(window[-1])
    return output


class TokenCache:
    """Keeps each token where its keys and values would be."""

    def __init__(self):
        self.cache, self.tables, self.last = {}, {}, {}

    def step(self, rows):
        for row in rows:
            self.tables[row.slot, row.position // PAGE_SIZE] = row.page
            token = self.last[row.slot] if row.token == LAST_DRAWN else row.token
            self.cache[row.page, row.position % PAGE_SIZE] = token
        drawing = [row for row in rows if row.sampling]
        for row in drawing:
            places = (divmod(position, PAGE_SIZE) for position in range(row.position + 1))
            window = [self.cache[self.tables[row.slot, page], at] for page, at in places]
            self.last[row.slot] = next_token(window, row.key)
        return [self.last[row.slot] for row in drawing]


@pytest.mark.parametrize("lookahead", [0, 1, 3])
def test_each_request_gets_what_it_would_alone(lookahead):
    preemptions = 0
    for rng in map(np.random.default_rng, range(40)):
        context, slots, step_rows = map(int, rng.integers(1, [70, 6, 30]))
        pages = pages_for(context) + int(rng.integers(4))
        scheduler, model = Scheduler(context, slots, pages, step_rows), TokenCache()
        requests = [
            Request(rng.integers(VOCABULARY, size=length + 1).tolist(), count, seed=i, stop_ids={7})
            for i, (length, count) in enumerate(rng.integers(40, size=(8, 2)).tolist())
        ]
        late, under_way = deque(requests), deque()
        for _ in range(5000):
            if late and rng.random() < 0.5:
                scheduler.submit(late.popleft())
            step = scheduler.schedule()
            assert len(step.rows) <= max(step_rows, slots)
            under_way.append((step, model.step(step.rows)))
            if len(under_way) > lookahead:
                scheduler.record(*under_way.popleft())
            if all(request.finished for request in requests):
                break
        assert [r.output for r in requests] == [alone(r, context) for r in requests]
        assert scheduler.allocator.available == pages
        assert not scheduler.running and not scheduler.waiting
        preemptions += scheduler.preemptions
    assert preemptions > 20


def test_a_free_slot_is_filled_at_once_and_a_long_prompt_holds_up_nobody():
    scheduler = Scheduler(context=64, slots=2, pages=8, step_rows=4)
    for prompt, count in [([1], 6), ([2], 1), ([3] * 8, 1)]:
        scheduler.submit(Request(prompt, count))
    slots = [[row.slot for row in scheduler.schedule().rows] for _ in range(5)]
    assert slots == [[0, 1], [0, 1, 1, 1], [0, 1, 1, 1], [0, 1, 1], [0]]


def test_pages_are_given_all_or_none():
    allocator, table = PageAllocator(3), []
    assert allocator.grow(table, PAGE_SIZE + 1) and table == [0, 1]
    assert not allocator.grow(table, 3 * PAGE_SIZE + 1)
    assert (table, allocator.available) == ([0, 1], 1)


def test_a_request_that_could_never_fit_is_refused():
    scheduler = Scheduler(context=64, slots=1, pages=1, step_rows=4)
    scheduler.submit(Request([1] * 10, 7))
    with pytest.raises(LabError, match="need 17 tokens"):
        scheduler.submit(Request([1] * 10, 8))


@pytest.mark.parametrize("seed", [0, -3, 2**70])
def test_keys_made_in_bulk_are_those_made_one_by_one(seed):
    assert list(islice(derive_keys(seed), 600)) == [derive_key(seed, i) for i in range(600)]
