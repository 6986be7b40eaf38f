"""Where the fit of a mixture starts, and how hard it searches."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from minorant.models.mixture.model import MixtureModel
from minorant.models.mixture.partitions import MIXED_KINDS
from minorant.params.trees import Params


@dataclass(frozen=True)
class Effort:
    first_starts: int = 8  # if these agree on well separated classes, the search is soon over
    more_starts: int = 32
    moves: int = 24  # in each round
    plain_moves: int = 6
    barren_rounds: int = 1  # rounds of moves that find nothing better, before giving up
    stages: tuple[tuple[int, int], ...] = ((2, 1000), (9, 12), (20, 6))  # steps, then survivors
    finalists: int = 2  # of each heat


# For a cell of a selection, which gets starts from its neighbours too.
BRIEF = Effort(first_starts=4, more_starts=0, barren_rounds=0, stages=((12, 3),), finalists=1)


@dataclass(frozen=True)
class Plan:
    """`given` holds some or all of the parameters, of which `masks` marks the fixed entries.

    `n_starts` runs that many starts of those `kinds` to the end, in place of the search. The search
    also makes starts from `neighbours`, which are fits of other models to the same data.
    """

    given: Params = field(default_factory=dict)
    masks: Params = field(default_factory=dict)
    n_starts: int | None = None
    kinds: Sequence[str] = MIXED_KINDS
    neighbours: Sequence[tuple[MixtureModel, Params]] = ()
    effort: Effort = field(default_factory=Effort)
