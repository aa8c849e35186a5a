"""The range of every value, and the hazards, faults and checks that this proves. See docs/proofs.md."""

from opplanner.analysis.ranges.result import Ranges, analyze

__all__ = ["Ranges", "analyze"]
