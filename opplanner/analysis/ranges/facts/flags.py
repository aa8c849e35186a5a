"""Bit masks: which special elements a tensor may have, and how two elements may compare."""

# Bits of `ValueSet.flags`. The first three describe untainted elements.
NAN, NEG_INF, POS_INF = 1, 2, 4
NAN_TAINT = 8  # some element may be a NaN whose taint IS_NAN clears
TAINT = 16  # some element may be tainted in any other way, and may then hold anything
INFINITE = NEG_INF | POS_INF
SPECIAL = NAN | INFINITE
TAINTS = NAN_TAINT | TAINT

# Bits of an order: how two numbers, neither of them NaN, may compare.
LESS, EQUAL, GREATER = 1, 2, 4
ANY_ORDER = LESS | EQUAL | GREATER


def mirrored(order: int) -> int:
    return order & EQUAL | (order & LESS) << 2 | (order & GREATER) >> 2
