import numpy as np

from gpulab.exercises.proofs import Edit


def batching_with_records(requests, slots, budget, step_seconds):
    records = [{"request": request, "fed": 0, "times": []} for request in requests]
    queue, running, now = list(records), [], 0
    while queue or running:
        while queue and len(running) < slots and queue[0]["request"][0] <= now:
            running.append(queue.pop(0))
        if not running:
            now = queue[0]["request"][0]
            continue
        tokens, step = 0, []
        for record in sorted(running, key=lambda record: not record["times"]):
            share = min(max(record["request"].prompt - record["fed"], 1), budget - tokens)
            record["fed"] += share
            tokens += share
            step += [record] * (share > 0)
        now += step_seconds(tokens, sum(record["fed"] for record in step))
        for record in step:
            record["times"] += [now] * (record["fed"] >= record["request"].prompt)
        running = [each for each in running if len(each["times"]) < each["request"].output]
    return [record["times"] for record in records]


class TablesWithNoCounts:
    def __init__(self, pages, page_size, copy_page):
        self.tables, self.lengths = {}, {}
        self.pages, self.size, self.copy_page = pages, page_size, copy_page

    def append(self, name):
        used = [page for table in self.tables.values() for page in table]
        entry, offset = divmod(self.lengths.get(name, 0), self.size)
        table = self.tables.get(name, [])
        if not offset or used.count(table[entry]) > 1:
            if len(set(used)) == self.pages:
                raise MemoryError
            fresh = max(set(range(self.pages)) - set(used))
            if offset:
                self.copy_page(table[entry], fresh)
            self.tables[name] = [*table[:entry], fresh]
        self.lengths[name] = entry * self.size + offset + 1
        return self.tables[name][entry], offset

    def fork(self, name, child):
        self.tables[child], self.lengths[child] = self.tables[name], self.lengths[name]

    def free(self, name):
        del self.tables[name], self.lengths[name]


def truncate_by_search(logits, temperature, top_k, top_p):
    order = np.lexsort((np.arange(len(logits)), -logits))
    mass = np.exp((logits[order] - logits.max()) / temperature)
    count = min(top_k, np.searchsorted(mass.cumsum(), top_p * mass.sum()) + 1)
    out = np.zeros(len(logits))
    out[order[:count]] = mass[:count] / mass[:count].sum()
    return out


def verify_with_one_draw_a_row(draft, q, p, choose):
    for i, token in enumerate(draft):
        if p[i, token] < q[i, token]:
            keep, rest = p[i, token] / q[i, token], (p[i] - q[i]).clip(0)
            chances = (1 - keep) * rest / rest.sum()
            chances[token] = keep
            if (drawn := choose(chances)) != token:
                return [*draft[:i], drawn]
    return [*draft, choose(p[len(draft)])]


def hits_by_chained_keys(prompts, page_size, pages):
    cache, hits = {}, []
    for prompt in prompts:
        keys, hit = [None], 0
        for end in range(page_size, len(prompt) + 1, page_size):
            keys.append((keys[-1], *prompt[end - page_size : end]))
            hit += page_size * (keys[-1] in cache and end < len(prompt))
        hits.append(hit)
        for key in keys[:0:-1]:
            cache[key] = cache.pop(key, None)
        while len(cache) > pages:
            del cache[next(iter(cache))]
    return hits


RIGHT = {
    "python.continuous_batching": [batching_with_records],
    "python.PageTables": [TablesWithNoCounts],
    "cuda.paged_attention": [
        Edit(
            "int s = warp; s < rows; s += group",
            "int s = rows - 1 - warp; s >= 0; s -= group",
            "-1e30f",
            "MINUS_INFINITY",
        )
    ],
    "numpy.truncate": [truncate_by_search],
    "numpy.verify_draft": [verify_with_one_draw_a_row],
    "python.prefix_hits": [hits_by_chained_keys],
}

WRONG = {
    "python.PageTables": [
        (Edit(" or self.users[table[-1]] > 1", ""), "goes wrong"),
        (Edit("self.copy_page(table.pop(), page)", "table.pop()"), "b holds [-1, 2]"),
        (Edit("self.users[table[-1]] -= 1", "pass"), "is refused"),
        (Edit("list(self.tables[name])", "self.tables[name]"), "goes wrong"),
        (Edit("self.users[page] == 0", "True"), "goes wrong"),
        (Edit("self.tables.get(name, [])", "self.tables.setdefault(name, [])"), "b holds []"),
    ],
    "cuda.paged_attention": [
        (Edit("int s = warp; s < rows; s += group", "int s = 0; s < rows; s++"), "Fetch each row"),
        (Edit("long long start", "int start"), "An `int` overflows"),
        (Edit("long long start", "unsigned start"), "An `int` overflows"),
        (Edit("long long page", "unsigned page"), "An `int` overflows"),
    ],
    "numpy.truncate": [
        (Edit("cumsum() - ranked <", "cumsum() <="), "differ"),
        (Edit("< top_p", "<= top_p"), "differ"),
        (Edit('np.argsort(-logits, kind="stable")', "np.argsort(logits)[::-1]"), "differ"),
    ],
    "numpy.verify_draft": [(Edit("residual / residual.sum()", "residual"), "add up to 1")],
    "python.prefix_hits": [
        (Edit("if key in cache", "if any(key == old for old in cache)"), "lines of Python"),
    ],
}

EQUIVALENT = {
    "python.continuous_batching": {
        "ge(len(requests))), [0.0 -> -1.0]": "The clock first jumps to an arrival, at 0 or later.",
        "if [spare and not times[i] -> (not times[i])]:": "It adds no token and no position.",
        "if len(times[i]) [== -> >=] requests[i].output:": "It leaves as soon as they are equal.",
    },
    "python.PageTables": {
        "ers, self.unused = [[0 -> -1]] * pages, list(reve": "A count is set as its page is taken.",
        "ers, self.unused = [[0 -> 1]] * pages, list(reve": "A count is set as its page is taken.",
        "= [0] * pages, list([reversed(range(pages)) -> range(pages)])": "Any order will do.",
        "if offset [== -> <=] 0 or self.users[tab": "An offset is never negative.",
        "if self.users[page] [== -> <=] 0:": "A count is never negative.",
    },
    "cuda.paged_attention": {
        "float row_max = -[1e30 -> 2e+30]f, row_sum = 0.0f;": "Either is below every score.",
        "e], entry = 0; left [> -> >=] 0; left -= PAGE, en": "A page of no rows is never read.",
        "= -1e30f, row_sum = [0.0 -> 1.0]f;": "The first key's rescaling multiplies it by 0.",
    },
    "numpy.verify_draft": {"- accept, accept])) [== -> <=] 0:": "An index is never negative."},
}
