"""Following a value from unwritten shared memory or an absent lane, to see whether it matters.

For `i < n ? s[i] : 0`, the compiler may load `s[i]` first and choose afterwards. So such a read is
a fault only once its value is stored, voted on, or steers real work or an address. Likewise, the
upper lanes of a reduction may shuffle in rubbish, so long as it is thrown away.
Until then each register that depends on it has a *shadow*, whose set bits are those in doubt.
A read that may race is followed in the same way: see races.py.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpulab.sim.faults import Fault, Site
from gpulab.sim.flow import Detour
from gpulab.sim.geometry import WARP
from gpulab.sim.syntax import SINK, Address, Group, Instruction, Number, Operand, Register, leaves
from gpulab.sim.trace import Region

if TYPE_CHECKING:
    from gpulab.sim.threads import Threads

# These only move bits, so they can be run on the shadows. How many of their sources are data:
_MOVES = {"mov": 1, "cvt": 1, "shl": 1, "shr": 1, "bfe": 1, "prmt": 2, "selp": 2}
_WITHOUT_RESULT = ("bar", "barrier", "call", "index", "nanosleep")
_NOWHERE = np.iinfo(np.int64).max

# An origin is one number, made of three fields of this width: which read, by whom, and from where.
_FIELD = 20


class _Load(NamedTuple):
    site: Site
    region: Region
    itemsize: int
    time: int


class _Shuffle(NamedTuple):
    site: Site
    unnamed: np.ndarray  # the threads whose mask left out the lane that they read


class Doubts:
    def __init__(self, threads: "Threads") -> None:
        self.t = threads
        self.reads: list[_Load | _Shuffle] = []
        self.detours: dict[int, set[Register]] = {}  # what they write, by where they end
        self.origins: dict[str, np.ndarray] = {}  # for each register with a shadow, and each thread

    def begin(
        self,
        destinations: Sequence[Operand],
        region: Region,
        rows: np.ndarray | slice,
        offsets: np.ndarray,
        unwritten: np.ndarray,
    ) -> None:
        """The active threads in `rows` are loading bytes, of which some are `unwritten`."""
        t, ids, itemsize = self.t, self.t.ids, unwritten.shape[1] // len(destinations)
        masks = (unwritten * np.uint8(0xFF)).view(f"u{itemsize}")
        t.activate(ids[rows])
        for item, register in enumerate(destinations):
            if isinstance(register, Register) and masks[:, item].any():
                t.write(_shadow(register), masks[:, item])
                self._set_origin(register, self._new_origin(offsets + item * itemsize))
        self.reads.append(_Load(t.site, region, itemsize, t.memory.trace.time))
        t.activate(ids)

    def shuffle(
        self, op: Instruction, lanes: np.ndarray, absent: np.ndarray, masks: np.ndarray
    ) -> None:
        """Each active thread takes a value from one of `lanes`, and its doubts along with it."""
        t = self.t
        begins = absent.any() and not t.memory.suspects
        if not (begins or any(r.name in self.origins for r in _registers(op.operands[:2]))):
            return
        shadows, rows = t.by_warp(t.read_each(_shadow(op.operands[1]), "b32"))
        origins, _ = t.by_warp(self._origin(op.operands[1:2]), _NOWHERE)
        shadow, origin = shadows[rows, lanes], origins[rows, lanes]
        if begins:
            shadow[absent], origin[absent] = 0xFFFFFFFF, self._new_origin(lanes)[absent]
            self.reads.append(_Shuffle(t.site, t.ids[masks >> lanes & 1 == 0]))
        for register in _registers(op.operands[:1]):
            t.write(_shadow(register), shadow * (register.bits != 1))
            self._set_origin(register, origin)

    def follow(self, op: Instruction, run: Callable[[Instruction, "Threads"], None] | None) -> None:
        """Call before the active threads run `op`. `run` is None unless it is a thread's own."""
        if op.name in ("ld", "st") and op.has("param"):
            self._follow_argument(op)
            return
        if not any(r.name in self.origins for r in _registers(op.operands)):
            return
        if op.name == "shfl":  # its value is followed once all lanes have arrived
            self._report(self._origin(op.operands[2:]))
            return
        has_result = not isinstance(op.operands[0], Address) and (
            op.name not in _WITHOUT_RESULT or op.has("red")
        )
        results, sources = _registers(op.operands[:has_result]), op.operands[has_result:]
        origin = self._origin(sources)
        if not (run and has_result) or any(isinstance(x, Address) for x in sources):
            self._report(origin)
            self._fill(results, np.zeros(len(origin), bool))
        elif op.name in ("and", "or"):
            self._follow_logic(op)
        elif (count := _data_sources(op)) and (self._origin(sources[count:]) == _NOWHERE).all():
            shadows = map(_shadow, op.operands[: 1 + count])
            run(replace(op, operands=(*shadows, *sources[count:])), self.t)
        else:
            self._fill(results, origin != _NOWHERE)
        for register in results:
            self._set_origin(register, origin)

    def steer(self, guard: Register, detour: Detour | None) -> None:
        """`if (other > best) best = other;` is no use of `other` yet. It puts `best` in doubt."""
        if detour is None:
            self._report(self._origin([guard]))
            return
        results = _registers([op.operands[0] for op in detour.code if op.operands])
        self.detours.setdefault(detour.end, set()).update(results)
        self._spread([_detour_to(detour.end)], self._origin([guard]))

    def rejoin(self, position: int) -> None:
        if (token := _detour_to(position)).name in self.origins:
            origin = self._origin([token])
            self._spread(list(self.detours[position]), origin)
            self._assign([token], np.full(len(origin), _NOWHERE))

    def _follow_argument(self, op: Instruction) -> None:
        """To pass a value to a function is no use of it either."""
        if op.name == "ld":
            self._assign(_registers(op.operands[:1]), self._origin([_argument(op.operands[1])]))
        else:
            address, origin = op.operands[0], self._origin(op.operands[1:])
            assert isinstance(address, Address)
            (self._spread if address.offset else self._assign)([_argument(address)], origin)

    def _assign(self, registers: list[Register], origin: np.ndarray) -> None:
        self._fill(registers, origin != _NOWHERE)
        for register in registers:
            self._set_origin(register, origin)

    def _spread(self, registers: list[Register], origin: np.ndarray) -> None:
        """Add a doubt to those that they have."""
        ids, doubtful = self.t.ids, origin != _NOWHERE
        if doubtful.any():
            self.t.activate(ids[doubtful])
            self._assign(registers, origin[doubtful])
            self.t.activate(ids)

    def _follow_logic(self, op: Instruction) -> None:
        """A sure 0 decides an `and`, and a sure 1 an `or`, whatever the other side holds."""
        a, b = (self.t.read(x, op.type) for x in op.operands[1:])
        a, b = (a, b) if op.name == "and" else (~a, ~b)
        a_doubt, b_doubt = (self.t.read(_shadow(x), op.type) for x in op.operands[1:])
        self.t.write(_shadow(op.operands[0]), a_doubt & (b | b_doubt) | b_doubt & a)

    def _fill(self, registers: list[Register], doubtful: np.ndarray) -> None:
        for register in registers:
            self.t.write(_shadow(register), -doubtful.astype(np.int64))

    def _origin(self, operands: Sequence[Operand]) -> np.ndarray:
        """For each active thread, the earliest read that leaves one of `operands` in doubt."""
        known = [self.origins[r.name] for r in _registers(operands) if r.name in self.origins]
        nowhere = np.full(len(self.t.ids), _NOWHERE)
        return np.asarray(np.min([nowhere, *(origins[self.t.ids] for origins in known)], axis=0))

    def _new_origin(self, places: np.ndarray) -> np.ndarray:
        return np.asarray((len(self.reads) << _FIELD | self.t.ids) << _FIELD | places)

    def _set_origin(self, register: Register, origin: np.ndarray) -> None:
        mask = self.t.read(_shadow(register), "pred" if register.bits == 1 else f"b{register.bits}")
        origins = self.origins.setdefault(register.name, np.full(self.t.count, _NOWHERE))
        origins[self.t.ids] = np.where(mask != 0, origin, _NOWHERE)
        if (origins == _NOWHERE).all():
            del self.origins[register.name]

    def _report(self, origin: np.ndarray) -> None:
        t = self.t
        numbers, rest = np.divmod(origin, 1 << 2 * _FIELD)
        for number in np.unique(numbers[origin != _NOWHERE]):
            read, rows = self.reads[number], numbers == number
            readers, places = np.divmod(rest[rows], 1 << _FIELD)
            threads, place = np.unique(readers) + t.first, int(places[np.argmin(readers)])
            if isinstance(read, _Shuffle):
                self._report_shuffle(read, int(readers[0]), int(places[0]), int(t.ids[rows][0]))
            elif t.memory.suspects:
                t.memory.trace.relied_on.setdefault(read.time, []).append(threads)
            else:
                t.memory.report_unwritten(t, read.site, threads, read.region, place, read.itemsize)

    def _report_shuffle(self, read: _Shuffle, reader: int, lane: int, user: int) -> None:
        t, source = self.t, reader // WARP * WARP + lane
        if not t.exists[source]:
            why = f"a block of {t.geometry.block_size:,} threads has no such lane in that warp"
            cure = "Launch a multiple of 32 threads, or use only the values of lanes that exist."
        elif reader in read.unnamed:
            why, cure = (
                "its mask does not name that lane",
                "A shuffle can read only lanes in its mask.",
            )
        else:
            why = "that lane skipped this call, or has left the kernel"
            cure = (
                "The whole warp must make the call: move it out of any `if` or loop that only "
                "some lanes enter, and let none `return` before it. Give idle lanes a neutral "
                "value, such as 0."
            )
        who = "it" if user == reader else t.geometry.name(t.first + user, with_block=False)
        message = (
            f"Undefined shuffle on {read.site}: {t.geometry.name(t.first + reader)} reads lane "
            f"{lane}, but {why}. Then {who} uses the result on {t.site}. {cure}"
        )
        threads = (reader % t.stride, source % t.stride)
        t.memory.faults.add(Fault("uninitialized", (read.site,), message, threads))


def _detour_to(end: int) -> Register:
    return Register(f"detour to {end}", 1)


def _argument(address: Operand) -> Register:
    return Register(f"argument {leaves(address)[0]}", 1)


def _data_sources(op: Instruction) -> int:
    converts = op.name == "cvt" and (op.has("sat") or any("f" in type for type in op.types))
    return 0 if converts else _MOVES.get(op.name, 0)


def _registers(operands: Sequence[Operand]) -> list[Register]:
    return [leaf for operand in operands for leaf in leaves(operand) if isinstance(leaf, Register)]


def _shadow(operand: Operand) -> Operand:
    if isinstance(operand, Register):
        return Register(f"shadow of {operand.name}", operand.bits)
    if isinstance(operand, Group):
        return Group(tuple(x if x == SINK else _shadow(x) for x in operand.items))
    return Number(0)
