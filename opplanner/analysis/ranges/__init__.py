"""The range of every value, and which hazards, faults and checks that proves. docs/proofs.md has the proofs."""

from opplanner.analysis.ranges.result import Ranges, analyze

__all__ = ["Ranges", "analyze"]
