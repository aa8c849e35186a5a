"""The answer to a VNN-LIB property, in the form of VNN-COMP's result files."""

from opplanner.report.model import Report


def render(report: Report) -> str:
    return report.vnnlib_result or "unknown"
