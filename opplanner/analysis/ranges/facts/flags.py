"""The bits of `ValueSet.flags`: which special elements a tensor may have."""

NAN, NEG_INF, POS_INF = 1, 2, 4  # of untainted elements
NAN_TAINT = 8  # some element may be a NaN whose taint IS_NAN clears
TAINT = 16  # some element may be tainted in any other way, and may then hold anything
INFINITE = NEG_INF | POS_INF
SPECIAL = NAN | INFINITE
TAINTS = NAN_TAINT | TAINT
