"""What a kernel may spend. A budget grades speed by counting, so it needs no GPU and no clock."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from gpulab.exercises.kernel_cases import Launch

if TYPE_CHECKING:
    from gpulab.sim import Simulation


class Reading(NamedTuple):
    met: bool
    text: str
    exhibit: Callable[[], Any] | None = None  # makes a picture of why it is not met


@dataclass(frozen=True, kw_only=True)
class Budget(ABC):
    advice: str = ""  # for a learner who overspends

    @abstractmethod
    def read(self, simulation: "Simulation", launch: Launch) -> Reading: ...


def _times(count: float) -> str:
    number = f"{count:,.0f}" if count >= 100 else f"{count:.3g}"
    return {"1": "once", "2": "twice"}.get(number, f"{number} times")


def _amount(count: float, one: str, many: str) -> str:
    number = f"{count:.3g}"
    return f"{number} {one if number == '1' else many}"


def _learners_name(array: str, simulation: "Simulation", launch: Launch) -> str:
    """A learner may rename a parameter, so it is known by its position."""
    return simulation.parameters[list(launch.arguments).index(array)]


@dataclass(frozen=True)
class Sectors(Budget):
    """Sectors a request, on the worst line that touches `array`. 32 floats in a row take 4 or 5."""

    array: str
    most: float = 5

    def read(self, simulation: "Simulation", launch: Launch) -> Reading:
        name = _learners_name(self.array, simulation, launch)
        costs = {site: c.sectors_per_request for site, c in simulation.sites(name).items()}
        if not costs:
            return Reading(True, f"`{name}` is not touched.")
        site = max(costs, key=costs.__getitem__)
        met = costs[site] <= self.most
        sectors = _amount(costs[site], "sector", "sectors")
        text = f"A warp's access to `{name}` on {site} takes {sectors}"
        text += f" (budget {self.most:g})." + f"\n{simulation.quote(site)}" * (not met)
        return Reading(met, text, lambda: simulation.plot_sectors(name, site.line))


@dataclass(frozen=True)
class BankConflicts(Budget):
    """Extra passes a request, on the worst line that touches shared memory. It must be used."""

    most: float = 0

    def read(self, simulation: "Simulation", launch: Launch) -> Reading:
        costs = {
            (name, site): counts.bank_conflicts / counts.shared_requests
            for name in simulation.arrays("shared")
            for site, counts in simulation.sites(name).items()
            if counts.shared_requests
        }
        if not costs:
            return Reading(False, "It uses no shared memory.")
        name, site = worst = max(costs, key=costs.__getitem__)
        if costs[worst] <= self.most:
            return Reading(True, f"Bank conflicts: {costs[worst]:.3g} (budget {self.most:g}).")
        passes = _amount(costs[worst], "extra pass", "extra passes")
        text = (
            f"Bank conflicts: a warp's access to `{name}` on {site} takes {passes} "
            f"(budget {self.most:g}).\n{simulation.quote(site)}"
        )
        return Reading(False, text, lambda: simulation.plot_banks(name, site.line))


@dataclass(frozen=True)
class Reads(Budget):
    """How often an element of `array` is read from global memory, on average."""

    array: str
    most: float = 1

    def read(self, simulation: "Simulation", launch: Launch) -> Reading:
        name = _learners_name(self.array, simulation, launch)
        verb, moved = self._traffic(simulation, name)
        times = moved / launch.arguments[self.array].nbytes
        text = f"Each element of `{name}` is {verb} {_times(times)} (budget {self.most:g})."
        return Reading(times <= self.most, text, simulation.table)

    def _traffic(self, simulation: "Simulation", name: str) -> tuple[str, int]:
        return "read", simulation.total(name).bytes_read


@dataclass(frozen=True)
class Writes(Reads):
    """How often an element of `array` is written or atomically updated, on average."""

    def _traffic(self, simulation: "Simulation", name: str) -> tuple[str, int]:
        return "written", simulation.total(name).bytes_written


@dataclass(frozen=True)
class Divergence(Budget):
    """The share of a warp's branches at which its lanes part ways."""

    most: float

    def read(self, simulation: "Simulation", launch: Launch) -> Reading:
        total = simulation.total()
        share = total.divergent_branches / max(total.branches, 1)
        text = f"{share:.0%} of the branches split a warp (budget {self.most:.0%})."
        return Reading(share <= self.most, text, simulation.table)


@dataclass(frozen=True)
class Instructions(Budget):
    """How often the average thread runs opcodes that start with the regular expression `pattern`.

    What is counted is what ran, so an instruction in a branch that nobody takes earns nothing.
    """

    pattern: str
    what: str  # in the learner's words: "a 16-byte load"
    least: float = 0
    most: float = float("inf")

    def read(self, simulation: "Simulation", launch: Launch) -> Reading:
        ran = sum(n for opcode, n in simulation.executed.items() if re.match(self.pattern, opcode))
        each = ran / (simulation.geometry.blocks * simulation.geometry.block_size)
        if not ran:
            return Reading(self.least == 0, f"It never runs {self.what}.")
        text = f"A thread runs {self.what} {_times(each)} on average"
        if each < self.least:
            verb = "is" if self.least == 1 else "are"
            return Reading(False, f"{text}, where at least {self.least:g} {verb} needed.")
        if each > self.most:
            return Reading(False, f"{text} (budget {self.most:g}).")
        return Reading(True, f"{text}.")

    def read_code(self, ptx: str) -> Reading:
        """For a kernel that cannot be simulated: is the instruction there at all?"""
        code = re.sub(r"//.*", "", ptx)
        there = bool(re.search(rf"(?:^|[\s;{{])(?:{self.pattern})", code))
        met = self.most > 0 if there else self.least == 0
        return Reading(met, f"It {'has' if there else 'lacks'} {self.what}.")


def requires(pattern: str, what: str, advice: str = "") -> Instructions:
    return Instructions(pattern, what, least=1e-9, advice=advice)


def forbids(pattern: str, what: str, advice: str = "") -> Instructions:
    return Instructions(pattern, what, most=0, advice=advice)
