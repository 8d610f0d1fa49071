"""The report's first lines, which answer "did it help?"."""

from typing import NamedTuple

from ..terminal import counted, duration

_LITTLE = 0.05  # of the whole time; a timing varies by about as much
_MAX_OVERLAP = 0.1  # of our calls' time


class Account(NamedTuple):
    """All but the counts are in seconds."""

    whole: float
    calls: int  # that we took
    ours: float  # in those
    theirs: float  # what NumPy would have taken for them
    unknown: float = 0  # the part of `ours` that was not replayed, and counts as no gain
    overlapping: float = 0  # the part of `ours` beside another thread's
    startup: float = 0
    planning: float = 0  # with compiling
    compiling: float = 0
    kernels: int = 0
    abandoned: float = 0
    recording: float = 0  # not part of `whole`
    children: float = 0

    @property
    def costs(self) -> float:
        return self.startup + self.planning + self.abandoned

    @property
    def saved(self) -> float:
        return self.theirs - self.ours - self.costs


def has_overlap(ours: float, overlapping: float) -> bool:
    """Then times do not add up to the program's, and one call alone is no model of them."""
    return overlapping > _MAX_OVERLAP * ours


def verdict(subject: str, x: Account) -> list[str]:
    busy = x.ours - x.overlapping
    share = _percent(busy / max(x.whole, 1e-9))
    taken = f"{share} of it in {counted(x.calls, 'call')} that gemmsmith took"
    rest = taken if x.calls else "and made no call that gemmsmith takes"
    lines = [f"gemmsmith: the {subject} took {duration(x.whole)}, {rest}."]
    if has_overlap(x.ours, x.overlapping):
        lines += ["The time saved is not estimated, since several threads made calls at once."]
    else:
        lines += [_estimate(x), *_judgement(x)]
        if x.calls:
            lines += [
                f"  Those calls took {duration(x.ours)}. Replayed on made-up numbers, "
                f"NumPy would take about {rough(x.theirs)}."
            ]
    return lines + [f"  {note}" for note in _notes(x)]


def _estimate(x: Account) -> str:
    if abs(x.saved) < 1e-6:
        return "Estimated time saved: none."
    if x.saved < 0:
        return f"Estimated time saved: none. gemmsmith added about {rough(-x.saved)}."
    without = x.whole + x.saved
    return f"Estimated time saved: about {rough(x.saved)}, of {rough(without)} without gemmsmith."


def _judgement(x: Account) -> list[str]:
    later, little = x.saved + x.compiling, _LITTLE * (x.whole - x.compiling)
    if later >= little and x.compiling >= little:
        return [f"A later run need not compile, and should save about {rough(later)}."]
    if later >= little:
        return []
    if max(x.ours, x.theirs) < 2 * little:
        cause = "nearly all the time goes elsewhere"
    elif x.compiling >= little:  # and the calls' own times include other costs of a first use
        return ["Run it again for a fairer estimate: a later run need not compile."]
    elif x.unknown > x.ours / 2:
        return []
    elif x.theirs - x.ours < little:
        cause = "NumPy is about as quick on these calls" + ", or quicker" * (x.theirs < x.ours)
    else:
        cause = "it is too short to repay gemmsmith's own costs"
    return [f"There was little to gain: {cause}."]


def _notes(x: Account) -> list[str]:
    costs = {"start-up": x.startup, "planning": x.planning - x.compiling}
    costs[f"compiling {counted(x.kernels, 'kernel')} (a first run only)"] = x.compiling
    costs["tall matrices that went to LAPACK after all"] = x.abandoned * (x.abandoned > 1e-3)
    listed = [f"{duration(seconds)} for {name}" for name, seconds in costs.items() if seconds > 0]
    notes = [f"gemmsmith's own costs: {', '.join(listed)}."] if listed else []
    if x.unknown > _LITTLE * x.ours and not has_overlap(x.ours, x.overlapping):
        notes += [f"Calls that took {duration(x.unknown)} were not replayed, and count as no gain."]
    if x.recording > _LITTLE * x.whole:
        notes += [f"Recording took {duration(x.recording)} more, which is left out above."]
    if x.children > 2 * _LITTLE * x.whole:
        notes += ["Calls in child processes are not counted."]
    return notes


def rough(seconds: float) -> str:
    """An estimate deserves two digits."""
    return duration(float(f"{seconds:.2g}"))


def _percent(share: float) -> str:
    return "under 1%" if share < 0.01 else f"{min(share, 1):.0%}"
