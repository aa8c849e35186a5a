"""The rewrites that mend a graph. None is trusted: `search/mending.py` proves each result."""
