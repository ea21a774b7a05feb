NOTEBOOK = "36_serving"
TITLE = "Serving"
PART = "A modern model"
COMPILES_KERNELS = True
GOALS = "Batch requests continuously, page the KV cache, and sample and speculate exactly"
MISTAKES = (
    "Writing into a page that a fork still shares",
    "Reading the unfilled end of the last page",
    "Dropping the token that carries the sum past top-p",
    "Drawing from the target, and not the residual, after a rejection",
)
ADVICE = "Lesson 36 builds on lessons 25 and 34. Its schedulers run on a simulated clock."

# %% [markdown]
# Your assistant answers one person. Now a thousand people want it, at moments of their own choosing.
# One sends ten words and another sends a contract. Nobody knows how long any reply will be, and everybody
# wants the first word at once. Lesson 25 found that one reply can take most of a card's memory bandwidth.
# So do you need a thousand cards?
#
# You need a few, and a good **inference server**. In this last lesson you write the parts of one: the
# scheduler, the memory manager and its attention kernel, the sampler, and a way to get several tokens from
# one pass. These are the ideas inside vLLM and its kin. You need lessons 25 and 34, and no GPU.
#
# ## Prefill against decode
#
# A **step** is one pass of the model over some tokens, which may belong to different sequences. Its cost has
# two parts.
#
# - *The linear layers* read each of $N$ weights once, however many tokens there are, and do $2N$ FLOPs for
#   each token. By lesson 12's roofline they take the longer of those two times.
# - *Attention* reads the KV cache of every sequence in the step. No sequence can use another's, so this
#   part is never shared.
#
# Take a Llama of 8 billion weights in bf16, on an H100. Reading 16 GB at 3 TB/s takes 5.3 ms. A token's 16
# GFLOP, at 600 TFLOP/s, take 0.027 ms. A position in the cache has a key and a value for 8 KV heads of 128
# channels in 32 layers, which is 131 KB. Here is that as a function. It is an *estimate*, which leaves out
# attention's arithmetic and every overhead, and it will be the clock for our schedulers.

# %%
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

WEIGHTS, BANDWIDTH, FLOPS, POSITION_BYTES = 8e9, 3e12, 600e12, 2 * 8 * 128 * 32 * 2
ESTIMATED = "estimated for 8 billion weights on an H100"
rng = np.random.default_rng(36)


def step_seconds(tokens: int, positions: int) -> float:
    """A step of `tokens`, whose sequences then hold `positions` in the cache between them."""
    linear = max(2 * WEIGHTS / BANDWIDTH, 2 * WEIGHTS * tokens / FLOPS)
    return linear + positions * POSITION_BYTES / BANDWIDTH


# %% [markdown]
# **Before you run the next cell:** which takes longer, the prefill of a prompt of 1,000 tokens, or decoding a
# reply of 10? And how much slower is a step for 64 sequences than for one?

# %%
sizes, axes = 2 ** np.arange(11), gpulab.figure()
for name, style, held in (
    ("prefill of one prompt", "o-", 1),
    ("decode, 200 positions each", "s--", 200),
    ("decode, 2,000 positions each", "^:", 2000),
):
    fits = [n for n in sizes if n * held * POSITION_BYTES < 60e9]
    axes.semilogx(fits, [1e3 * step_seconds(n, n * held) for n in fits], style, label=name)
axes.set(xlabel="tokens in the step", ylabel="ms", ylim=0, title=f"One step, {ESTIMATED}")
axes.legend()

# %% [markdown]
# The ten tokens take twice as long as the thousand. Prefill is compute-bound and decoding is memory-bound,
# and up to about 200 tokens the linear layers cost no more than for one. With short contexts, a step for 64
# sequences is only a tenth slower. So a server must fill its steps. The dotted line shows what stops it: long
# contexts make attention the larger part, and the line ends where the card's memory does.
#
# ## Continuous batching
#
# The obvious way to fill a step is to gather some requests, and run them together until all are done. That is
# **static batching**. But replies differ in length, so most of the batch's **slots** soon stand empty, while
# newcomers wait outside.
#
# Nothing forces that. The linear layers treat each token alone, and attention looks only at a token's own
# sequence. So choose the batch afresh *at every step*. That is **continuous batching**.
#
# ![](diagram:two_batchings)
#
# One danger is left. A newcomer with 8,000 tokens of prompt would make a step last 200 ms, and everyone's
# reply would stutter. So each step gets a **token budget**, and a long prompt goes in a piece at a time, in the
# room that the decoding tokens leave. That is **chunked prefill**.

# %% tags=["show"]
from labcourse.lesson36.batching import Request

# %% [markdown]
# ## Exercise 1: the scheduler
#
# Simulate such a server, for a list of the `Request`s above. Each step has four parts.
#
# 1. **Admit** requests that have arrived, in order, while fewer than `slots` are running. If there is nobody
#    to run, the clock first jumps to the next arrival.
# 2. **Plan.** Each request that is past its prompt gets one token. What is left of `budget` goes to unfinished
#    prompts, the oldest first. A request that gets nothing is not in the step.
# 3. **Run.** The clock advances by `step_seconds(tokens, positions)`. Here `positions` counts all that has
#    been fed so far, this step included, for the requests in the step.
# 4. **Emit.** Each of those whose prompt is now complete gets a token. So the last chunk of a prompt yields
#    the first token. A request that has all its `output` leaves.
#
# Say there are 2 slots and a budget of 4, and every step takes 1 second. A is `Request(0, 2, 3)`, B is
# `Request(1, 5, 1)` and C is `Request(1, 1, 1)`. The result is `[[1, 2, 3], [3], [4]]`:
#
# | Clock | Fed | `tokens`, `positions` | Gets a token |
# |---|---|---|---|
# | 0 to 1 | 2 of A | 2, 2 | A |
# | 1 to 2 | 1 of A, 3 of B. C has no slot | 4, 6 | A |
# | 2 to 3 | 1 of A, 2 of B | 3, 9 | A and B, which leave |
# | 3 to 4 | 1 of C | 1, 1 | C |

# %% tags=["exercise"]
from labcourse.lesson36.batching import continuous_batching

# %% [markdown]
# Here is some made-up traffic, with random arrivals and a long tail of lengths. Each line is one request: grey
# while it waits for its first token, and blue while its reply appears.

# %%
from labcourse.lesson36.batching import static_batching


def traffic(count: int, per_second: float) -> list[Request]:
    draw = np.random.default_rng(0)
    arrivals = draw.exponential(1 / per_second, count).cumsum().tolist()
    lengths = draw.lognormal(np.log([400, 100]), [1.0, 0.7], (count, 2)).clip(1, 8000).astype(int)
    return [Request(t, *pair) for t, pair in zip(arrivals, lengths.tolist(), strict=True)]


requests = traffic(40, 10)
runs = {
    "static": static_batching(requests, 16, step_seconds),
    whose("continuous_batching"): continuous_batching(requests, 16, 256, step_seconds),
}
end = max(each[-1] for times in runs.values() for each in times)
for axes, (name, times) in zip(gpulab.figure(2, 8), runs.items(), strict=True):
    first, last = np.array([(each[0], each[-1]) for each in times]).T
    axes.hlines(range(40), [request.arrival for request in requests], first, "0.7")
    axes.hlines(range(40), first, last, "C0")
    axes.set(xlabel="seconds, estimated", ylabel="request", title=name, xlim=(0, end))

# %% [markdown]
# ## Latency against throughput
#
# A user feels two delays: the **time to first token** (TTFT), counted from the request's *arrival*, and the
# **inter-token latency** (ITL), the gap between one token and the next. The owner pays for the card, and cares
# about throughput: tokens a second, over all users. Delays are quoted at a high percentile, such as the 99th,
# or *p99*, since a mean hides the stalls that people remember.
#
# **Before you run the next cell:** on the left, requests come ever faster. Does the wait grow steadily? On the
# right, the token budget grows. Which delay gains, and which loses?


# %%
def summary(requests: list[Request], times: list[list[float]]) -> tuple[float, float, float]:
    """Tokens a second, and the p99 of TTFT and of ITL in milliseconds."""
    waits = [each[0] - request.arrival for request, each in zip(requests, times, strict=True)]
    gaps = np.concatenate([np.diff(each) for each in times])
    rate = sum(map(len, times)) / max(each[-1] for each in times)
    return rate, 1e3 * np.percentile(waits, 99), 1e3 * np.percentile(gaps, 99)


left, right = gpulab.figure(2, 8.5, 3.5)
loads = [traffic(400, per_second) for per_second in (5, 10, 20, 30, 40, 60, 90)]
static = [summary(load, static_batching(load, 64, step_seconds)) for load in loads]
ours = [summary(load, continuous_batching(load, 64, 512, step_seconds)) for load in loads]
for found, style, name in ((static, "s--", "static"), (ours, "o-", "continuous")):
    left.semilogy(*np.array(found).T[:2], style, label=name)
left.set(xlabel="tokens a second", ylabel="p99 TTFT (ms), estimated", title="More load")
left.legend()

for budget in (128, 256, 512, 2048):
    times = continuous_batching(loads[2], 64, budget, step_seconds)
    _, wait, gap = summary(loads[2], times)
    right.plot(gap, wait, "o", color="C1")
    right.annotate(budget, (gap, wait), (0, 6), textcoords="offset points", ha="center")
right.set(xlabel="p99 ITL (ms)", ylabel="p99 TTFT (ms), estimated", xlim=(0, 60), ylim=(0, 500))
right.set_title("Four budgets, at 20 requests a second")

# %% [markdown]
# Each server has a capacity. Well below it the wait is short, and near it a queue builds, and the wait
# explodes while the throughput hardly moves. So "tokens a second" means little alone. Ask for the throughput *at
# a stated latency*. The budget has a best range. Below 200 tokens it wastes arithmetic that was free, so prompts queue.
# Far above that, a prefill is no quicker, and everyone else's reply stutters.
#
# ## A paged KV cache
#
# We assumed that there is memory for every slot. Lesson 25 gave a sequence one array, as long as the whole
# context. For 8,192 positions that is over a gigabyte, and our average request uses a tenth of it. We cannot
# reserve less, for nobody knows when a reply will end.
#
# Operating systems solved this long ago. Cut the memory into **pages**, here of 16 positions. Give a sequence a
# page only when it has filled its last, and list its pages in a **page table**. (vLLM says *blocks* and *block
# table*.) Any page will do for any sequence, so there are no useless gaps, and each wastes less than one page.
#
# Here pages hold four positions. Follow position 5 of sequence a through its table.
#
# ![](diagram:page_tables)
#
# Tables also let sequences *share*. To draw four replies to one prompt, **fork** it: copy the table, and not the
# pages. Each page keeps a **reference count** of the tables that list it, and is free again when that falls
# to 0. A full page never changes, so it can be shared for good. But a sequence that wants to add to a shared
# page must first take a copy of its own, which is called **copy-on-write**.
#
# ![](diagram:copy_on_write)
#
# ## Exercise 2: page tables
#
# Write the bookkeeping. It never touches keys or values, except through `copy_page`. You may hand out free pages in
# any order, but take one only when you must.
#
# ```python
# cache = PageTables(3, 2, copy_page)  # three pages, of two positions
# cache.append("a")     # (0, 0), say
# cache.fork("a", "b")  # tables is {"a": [0], "b": [0]}
# cache.append("b")     # calls copy_page(0, 1), and returns (1, 1)
# cache.append("a")     # (0, 1), with no copy: page 0 has one user again
# ```

# %% tags=["exercise"]
from labcourse.lesson36.paging import PageTables

# %% [markdown]
# Let us fill a real cache, for one layer with one KV head. Sequences a and b grow side by side, and then c is
# forked from a. The picture shows who uses each page.

# %%
PAGE, PAGES = 16, 10
keys, values = np.full((2, PAGES, 1, PAGE, 64), np.nan, np.float32)


def copy_page(source: int, target: int) -> None:
    keys[target], values[target] = keys[source], values[source]


def grow(names: str) -> None:
    for name in names:
        page, offset = cache.append(name)
        key, value = rng.standard_normal((2, 64), dtype=np.float32)
        keys[page, 0, offset], values[page, 0, offset] = key, value
        plain[name] = [*plain.get(name, []), (key, value)]


cache = PageTables(PAGES, PAGE, copy_page)
plain = {}  # the same tokens, with no pages
grow("ab" * 20 + "a" * 17)
cache.fork("a", "c")
plain["c"] = plain["a"]
grow("c" * 13 + "a" * 3)

axes = gpulab.figure(height=2.2)
for name, table in cache.tables.items():
    filled = np.minimum(PAGE, len(plain[name]) - PAGE * np.arange(len(table)))
    bars = axes.barh(name, filled / PAGE, left=table, alpha=0.45, edgecolor="black")
    axes.bar_label(bars, range(len(table)), label_type="center")
axes.set(xlabel="page (each is marked with its place in the table)", ylabel="sequence")
axes.set(xticks=range(PAGES + 1), title=f"The cache, by {whose('PageTables')}")

# %% [markdown]
# If the pages run out in mid-reply, the server must **preempt** someone: free the newest sequence's pages, and
# put it back in the queue. Its tokens are kept, so one prefill will restore its cache, and we know that prefill
# is cheap.
#
# ## Exercise 3: paged attention
#
# To gather the pages into one array before each step would triple attention's traffic. So the kernel follows the
# table itself. That is **paged attention**: lesson 25's online softmax, with one more look-up for every 16 keys.
#
# A batch gives us plenty of blocks, so we need not split the keys among warps this time. We have a better use for
# them. In lesson 34's grouped-query attention, several query heads share each KV head. Give the group to one
# block, with a warp for each query, and fetch each page *once* for all of them.
#
# ![](diagram:shared_page)
#
# The new token's key and value are already in the cache. A score is a dot product over $\sqrt{64}$. Past a
# sequence's length, its last page and its table hold rubbish. Read each key and value once, coalesced, with all
# the warps sharing that work. A real cache is tens of gigabytes, so use a `long long` for an offset into it.
#
# ```python
# # With the table [3, 0] and a length of 18, it attends to all of page 3 and two rows of page 0.
# gpulab.launch(paged_attention, (kv_heads, sequences), 32 * group, out, queries, keys, values,
#               tables, lengths, np.int32(tables.shape[1]))
# ```

# %% tags=["exercise"]
from gpulab.excerpts import kernel

paged_attention = kernel("paged_attention", "reduce.cuh:warp", "lesson36/paged_attention.cu:kernel")

# %% [markdown]
# Now run it on the cache that we filled, with three query heads, against ordinary attention on the plain lists.

# %%
tables = np.int32([[*table, *[-1] * (PAGES - len(table))] for table in cache.tables.values()])
lengths = np.int32([len(plain[name]) for name in cache.tables])
queries, out = rng.standard_normal((2, 3, 3, 64), dtype=np.float32)
arguments = (out, queries, keys, values, tables, lengths, np.int32(PAGES))
gpulab.launch(paged_attention, (1, 3), 96, *arguments)

expected = []
for query, name in zip(queries, cache.tables, strict=True):
    its_keys, its_values = np.array(plain[name], np.float64).swapaxes(0, 1)
    weights = np.exp(query @ its_keys.T / 8)
    expected.append(weights / weights.sum(axis=1, keepdims=True) @ its_values)
gpulab.compare(out, np.array(expected))

# %% [markdown]
# ## Top-k and top-p
#
# Each request also says how to sample. A model gives tens of thousands of unsuitable tokens a tiny probability
# each, and together those are not tiny. If they hold 2%, a reply of 100 tokens draws at least one with the chance
# $1 - 0.98^{100}$, or 87%, and the model then carries on from the nonsense. So we cut the tail off.
#
# **Top-k** keeps the $k$ likeliest tokens. But no one $k$ suits both "The capital of France is" and "Her name
# was". **Top-p**, or *nucleus sampling*, adapts: it keeps the fewest likeliest tokens whose probabilities add
# up to at least $p$. What is kept is scaled to add up to 1.
#
# ![](diagram:nucleus)
#
# The order of these steps changes the result, and libraries differ. Ours is this: dividing the logits by the
# temperature comes first. Top-k and top-p each look at that whole distribution, and a token must pass both.
#
# ## Exercise 4: the sampler that usually works
#
# This one writes decent text, so it got through review. But it sometimes gives NaN, it sometimes keeps more than
# `top_k` tokens, and at most temperatures it cuts in the wrong place. Mend all three. The temperature and `top_p`
# are above 0, and `top_k` is at least 1.
#
# ```python
# truncate(np.log([0.15, 0.5, 0.05, 0.3]), 1.0, 4, 0.7)  # [0, 0.625, 0, 0.375]
# ```

# %% tags=["exercise"]
from labcourse.lesson36.sampling import truncate


# %% tags=["starter"]
def truncate(logits: np.ndarray, temperature: float, top_k: int, top_p: float) -> np.ndarray:
    """The probabilities to sample from. Of two equal logits, the lower id counts as likelier."""
    weights = np.exp(logits - logits.max())
    order = np.argsort(-logits, kind="stable")
    ranked = weights[order] / weights.sum()
    keep = ranked.cumsum() <= top_p
    keep &= ranked >= ranked[:top_k][-1]
    weights[order[~keep]] = 0
    weights **= 1 / temperature
    return weights / weights.sum()


# %% [markdown]
# For the rest of the lesson we need a model that is quick on a CPU. This one predicts a byte from the four before it,
# by counting in Python's language reference.
#
# **Before you run the next cell:** where in a word will top-p keep the most bytes?

# %%
from labcourse.lesson36.ngrams import NGram

text = b" ".join(gpulab.corpus("reference").encode("ascii", "ignore").split())[:200_000]
target, phrase = NGram(text, 4), "the function is called with an argument"
ids = list(phrase.encode())
rows = [truncate(target(ids[:i]), 1.0, 256, 0.9) for i in range(4, len(ids))]
kept = np.count_nonzero(rows, axis=1)
axes = gpulab.figure(height=2.6)
axes.bar(range(len(kept)), kept, tick_label=list(phrase[4:]))
axes.set(xlabel="the byte that came next", ylabel="bytes kept")
axes.set_title(f"Top-p at 0.9, by {whose('truncate')}")

# %% [markdown]
# Many at the start of a word, and often just one inside it. Most tokens are easy, and that suggests one more idea.
#
# ## Speculative decoding
#
# Batching spends the idle arithmetic on other users. When there are few users, can it make *one* reply faster? Let
# a small **draft model** guess $k$ tokens. Then give all of them to the large **target model** in one step, like a
# short prefill. That costs about the same as one token, and gives the target's probabilities after each guess.
#
# ![](diagram:speculation)
#
# The art is to keep guesses in such a way that the text is *exactly* as if the target had sampled it. Say the
# draft drew $x$ from $q$, where the target wants $p$. Accept it with the chance $\min(1, p(x) / q(x))$. Then $x$ is
# drawn and accepted with the chance $\min(q(x), p(x))$: never too often, but too seldom by $\max(0, p(x) - q(x))$.
#
# Those shortfalls add up to $1 - \sum_x \min(p(x), q(x))$, which is just the chance of a rejection. So after a
# rejection, draw from the shortfalls, scaled to add up to 1. They are called the **residual distribution**, and
# they make up the difference exactly.
#
# | Token | $p$ | $q$ | Accepted if drawn | Drawn and accepted | Shortfall | Residual |
# |---|---|---|---|---|---|---|
# | 0 | 0.5 | 0.2 | 1 | 0.2 | 0.3 | 0.75 |
# | 1 | 0.3 | 0.2 | 1 | 0.2 | 0.1 | 0.25 |
# | 2 | 0.2 | 0.6 | 1/3 | 0.2 | 0 | 0 |
#
# The guesses after a rejection followed a token that is gone, so they are dropped, and so are their rows of the KV
# cache. If all $k$ are accepted, the target's last row gives one more token for nothing.
#
# ## Exercise 5: verify a draft
#
# `draft[i]` was drawn from `q[i]`, and `p[i]` is the target's distribution at the same place. The check does not
# sample. It follows *every* way that your calls of `choose` can go, and so finds the exact chance of each result.
#
# ```python
# # With the table's rows as q[0] and p[0], and the draft [2]:
# # [0] has the chance 2/3 × 0.75, [1] has 2/3 × 0.25, and otherwise it is [2, a draw from p[1]].
# ```

# %% tags=["exercise"]
from labcourse.lesson36.sampling import verify_draft

# %% [markdown]
# The target sees four bytes. We try a draft model that sees three, and a poor one that sees one. Each guesses
# four bytes at a time, and each box below is what one step of the target yields.


# %%
def speculate(draft_model: NGram, k: int, steps: int) -> list[bytes]:
    def choose(probabilities: np.ndarray) -> int:
        return int(rng.choice(len(probabilities), p=probabilities))

    tokens, pieces = list(b"The "), []
    for _ in range(steps):
        draft, q = [], np.empty((k, 256))
        for i in range(k):
            q[i] = truncate(draft_model(tokens + draft), 0.8, 256, 0.95)
            draft.append(choose(q[i]))
        logits = [target(tokens + draft[:i]) for i in range(k + 1)]
        p = np.array([truncate(row, 0.8, 256, 0.95) for row in logits])
        pieces.append(bytes(verify_draft(draft, q, p, choose)))
        tokens += pieces[-1]
    return pieces


drafts = {"sees 3 bytes": NGram(text, 3), "sees 1 byte": NGram(text, 1)}
for name, draft_model in drafts.items():
    pieces = speculate(draft_model, 4, 16)
    axes = gpulab.token_strips({name: pieces}).axes[0]
    axes.set(yticks=[], title=f"The draft {name}: {len(b''.join(pieces))} bytes in 16 steps")
    gpulab.show(axes.figure)

# %% [markdown]
# A poor draft costs speed, and never quality. If each guess is accepted with the chance $\alpha$, the **acceptance
# rate**, a step yields its first token for sure, a second with the chance $\alpha$, a third with $\alpha^2$, and so
# on: $1 + \alpha + \dots + \alpha^k$ in all. That levels off, while every guess has its price.
#
# **Before you run the next cell:** say that a draft step costs a tenth of a target step. How many guesses are best?

# %%
guesses, (left, right) = np.arange(1, 13), gpulab.figure(2, 8)
for (name, draft_model), style in zip(drafts.items(), ("o-", "s--"), strict=True):
    # One run serves for every k: a shorter draft would have cut each piece short.
    yields = [len(piece) for piece in speculate(draft_model, 12, 100)]
    gained = np.array([np.minimum(yields, k + 1).mean() for k in guesses])
    left.plot(guesses, gained, style, label=f"the draft {name}")
    right.plot(guesses, gained / (1 + 0.1 * guesses), style)
left.set(xlabel="guesses, k", ylabel="tokens a step, counted", ylim=1)
right.set(xlabel="guesses, k", ylabel="speed-up, estimated")
right.axhline(1, color="0.6")
left.legend()

# %% [markdown]
# A good draft is worth following for longer. A poor one soon costs more than it saves.
#
# ## Your place on the ladder
#
# `labgpt.serving` is these parts put together, but for speculation and shared pages. `scheduler.py` is exercise 1 with
# preemption, `pages.py` is exercise 2, and `kernels/cuda/paged/attention.cu` is exercise 3 on tensor cores. It
# makes one more promise: a request gets the same text whoever shares its steps. Let us try that on a small Llama with
# random weights, and a cache that is far too small.

# %%
from labgpt import serving
from labgpt.model import build_model
from labgpt.model.config import Config, initial_weights

config = Config(512, 128, layers=2, heads=4, width=128, family="llama", kv_heads=2)
model = build_model(config, initial_weights(config), "numpy")
prompts = [rng.integers(512, size=length).tolist() for length in (3, 30, 14, 9)]

engine = serving.Engine(model, cache_tokens=80, batch_size=4)
together = [engine.submit(serving.Request(prompt, 20)) for prompt in prompts]
list(engine.run())
alone = [serving.generate_batch(model, [prompt], 20)[0] for prompt in prompts]
print(f"Preemptions: {engine.scheduler.preemptions}")
print(f"The same tokens as alone: {[request.output for request in together] == alone}")

# %% [markdown]
# Now for real clocks. The next cell times decoding at several batch sizes: this small model on this machine's CPU,
# and one of SmolLM2-135M's shape on a GPU.
#
# **Before you run it:** with 64 users in place of one, how much speed does each lose?


# %%
def decode_rates(model, batches: tuple[int, ...], count: int) -> list[tuple[int, float]]:
    """For each batch size, the tokens a second that one user sees."""
    engine = serving.Engine(model, max(batches) * count, max(batches))

    def write(batch):
        for i in range(batch):
            engine.submit(serving.Request([i], count))
        list(engine.run())

    return [(n, count / gpulab.bench(write, n, seconds=0.05).median) for n in batches]


def measure_on_gpu():
    shape = Config(49_152, 2048, 30, 9, 576, family="llama", kv_heads=3, mlp_width=1536)
    large = build_model(shape, initial_weights(shape), "cuda")
    return decode_rates(large, (1, 4, 16, 64, 256), 128)


curves = {"The small model, measured on this CPU": decode_rates(model, (1, 4, 16, 64), 16)}
if (card := gpulab.gpu()) and card.capability < (8, 0):
    print("Skipped on the GPU: the paged kernels need bf16, from sm_80 on.")
elif rates := gpulab.recorded("36-batch-sizes", measure_on_gpu):
    curves[f"135M weights, {rates.label}"] = rates.value
panels = np.ravel(gpulab.figure(len(curves), 4.7 * len(curves)))
for axes, (title, points) in zip(panels, curves.items(), strict=True):
    axes.plot([n * rate for n, rate in points], [rate for _, rate in points], "o-")
    for n, rate in points:
        axes.annotate(n, (n * rate, rate), (4, 4), textcoords="offset points")
    axes.set(xlabel="tokens a second, in all", ylabel="tokens a second, for each user")
    axes.set(xlim=(0, 1.1 * axes.get_xlim()[1]), ylim=(0, 1.1 * axes.get_ylim()[1]))
    axes.set_title(title, fontsize=9)
    axes.locator_params(axis="x", nbins=4)

# %% [markdown]
# Each point is marked with its batch size. Moving right is cheaper for the owner, and moving down is slower for the
# user. Every server is run at some point on such a curve. In the recording, 64 users each keep three quarters of
# the speed that one has alone, so the card does 47 times the work. (To keep its promise, the NumPy level always multiplies 16 rows at a
# time. So on the CPU, batching gains much up to 16, and little after that.)
#
# ## Exercise 6: a blank page
#
# Every turn of a chat sends the whole conversation again, and every conversation starts with the same system prompt.
# So keep a finished request's pages, in case a later prompt starts in the same way. That is **prefix caching**.
# Design the cache, for prompts that are served one after another.
#
# | | |
# |---|---|
# | Reuse | Only full pages are kept. A prompt can use a page if its own tokens are the same *from the very start* to that page's end. It cannot use a page that holds its last token, whose logits must be computed |
# | Eviction | After a prompt is served, all its full pages are in the cache, as the most recently used. Then, while there are more than `pages`, the least recently used goes. Of pages last used by one prompt, the one furthest from its start goes first |
# | Budget | Never search the whole cache, to find a page or to evict one: 300 prompts of some 20 tokens, with 400 pages, may take 300,000 lines of Python |
#
# ```python
# prefix_hits([[1, 2, 3, 4, 5], [1, 2, 3, 9, 9], [3, 4, 5], [1, 2, 3, 4]], 2, 8)  # [0, 2, 0, 2]
# ```

# %% tags=["exercise"]
from labcourse.lesson36.paging import prefix_hits

# %% [markdown]
# Eight chats of six turns share a system prompt, and take their turns in rotation.
#
# **Before you run the next cell:** does half the memory give half the hits?

# %%
chats, turns = [rng.integers(512, size=64).tolist()] * 8, []
for _ in range(6):
    chats = [chat + rng.integers(512, size=40).tolist() for chat in chats]
    turns += chats
capacities = range(0, 141, 10)
saved = [100 * sum(prefix_hits(turns, 16, n)) / sum(map(len, turns)) for n in capacities]
axes = gpulab.figure(height=2.6)
axes.plot(capacities, saved, "o-")
axes.set(xlabel="pages in the cache", ylabel="prefill saved (%)", title=whose("prefix_hits"))

# %% [markdown]
# The first few pages hold the system prompt, and are worth the most. After that, a chat gains only if its pages
# last until its next turn.
#
# ## Questions
#
# **1.** Your server runs steps of 256 decoding tokens. Will speculative decoding raise its throughput?
#
# <details><summary>Answer</summary>
#
# Not with short contexts. Those steps are already compute-bound, so five tokens for each sequence cost five times as
# much, and some are thrown away. With very long contexts it can: then reading the KV cache is the cost, and one reading
# serves all five.
#
# </details>
#
# **2.** Why not pages of one position, which would waste nothing? Why not 1,024?
#
# <details><summary>Answer</summary>
#
# With one, every key needs a look-up and a small scattered read, and the tables are as long as the sequences. With
# 1,024, a sequence wastes 512 positions on average, and prompts seldom share a whole page.
#
# </details>
#
# **3.** A benchmark has 32 clients, and each sends its next request when its last is answered. It reports a fine p99
# TTFT. In production, at the same average rate, the wait is far worse. Why?
#
# <details><summary>Answer</summary>
#
# Those clients slow down whenever the server does, so there are never more than 32 requests, and no queue can build.
# Real users arrive whether the server is ready or not, and in bursts. Test with arrival times that are fixed in advance,
# as `traffic` does, and count from them.
#
# </details>
#
# ## Stretch
#
# Join exercises 1 and 2. Give the scheduler a `PageTables`, admit a request only if its prompt fits, and preempt the
# newest when `append` raises. Plot throughput against the size of the cache. Where does the server start to spend its time
# on prefills that it has done before? Then try a draft with no model at all: find the last three tokens earlier in the text,
# and guess what followed them. What is its `q`?
#
# ## Read next
#
# - [*All About Transformer Inference*](https://github.com/jax-ml/scaling-book/blob/main/inference.md) goes on to many
#   cards, with prefill and decode on separate ones.
# - vLLM's [guide to tuning](https://docs.vllm.ai/en/stable/configuration/optimization/) has this lesson's slots, budget and
#   preemption as the settings of a real server.
# - Its [design for prefix caching](https://github.com/vllm-project/vllm/blob/main/docs/design/prefix_caching.md) joins
#   exercises 2 and 6. Compare it with yours.
#
# That is the end of the course. You began by counting pairs of bytes in a Python loop. There is now no layer, from the
# request to the instruction, that you have not written for yourself.
