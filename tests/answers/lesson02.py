from collections import Counter
from itertools import pairwise

from answers.editing import Edit


def merge_with_a_stack(ids, pair, new_id):
    stack = []
    for item in ids:
        if stack and (stack[-1], item) == pair:
            stack[-1] = new_id
        else:
            stack.append(item)
    return stack


def merge_in_place(ids, pair, new_id):
    ids[:] = merge_with_a_stack(ids, pair, new_id)
    return ids


ENCODE_BY_RANK = """
def encode(text, merges):
    ids = [*text.encode()]
    while present := set(count_pairs(ids)) & set(merges):
        rank = min(map(merges.index, present))
        ids = merge(ids, merges[rank], 256 + rank)
    return ids
"""
DECODE_BY_RECURSION = """
def decode(ids, merges):
    def spell(i):
        return [i] if i < 256 else [byte for half in merges[i - 256] for byte in spell(half)]

    return bytes(byte for i in ids for byte in spell(i)).decode(errors="replace")
"""
TRAIN_BY_THE_REFERENCE = """
from labgpt.tokenizer.teaching.basic import train as theirs

def train(text, vocab_size):
    return theirs(text, vocab_size)
"""

RIGHT = {
    "python.count_pairs": [lambda ids: Counter(pairwise(ids))],
    "python.merge": [merge_with_a_stack],
    "python.train": [Edit("most_common(counts)", "max(sorted(counts), key=counts.get)")],
    "python.encode": [ENCODE_BY_RANK],
    "python.decode": [DECODE_BY_RECURSION],
}
WRONG = {
    "python.count_pairs": [
        (Edit("return counts", "return list(counts)"), "where dict is wanted"),
        (lambda ids: {p: list(pairwise(ids)).count(p) for p in pairwise(ids)}, "builtins.count"),
        (
            lambda ids: {p: sum(p == q for q in pairwise(ids)) for p in set(pairwise(ids))},
            "loop over more than it needs",
        ),
    ],
    "python.merge": [
        (merge_in_place, "changed its input"),
        (Edit("(ids[i], ids[i + 1])", "ids[i : i + 2]"), "never equals a tuple"),
        (Edit("i += 2", "i += 1"), "skip both"),
        (Edit("i + 1 < len(ids) and ", ""), "IndexError"),
        (Edit("    i += 1", "    pass"), "never finishes"),
    ],
    "python.train": [
        (TRAIN_BY_THE_REFERENCE, "the course's own train"),
        (Edit("most_common(counts)", "max(counts, key=counts.get)"), "the dict's order"),
        (Edit("break", "pass"), "stop before you choose"),
        (Edit("ids = merge(", "merge("), "keep it for the next round"),
    ],
    "python.encode": [
        (Edit("start=256", "start=255"), "expected"),
        (Edit(", start=256", ""), "256, not 0"),
    ],
}
