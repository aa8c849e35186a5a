"""How two numbers, neither of them NaN, may compare: a set of three bits."""

LESS, EQUAL, GREATER = 1, 2, 4
ANY_ORDER = LESS | EQUAL | GREATER


def mirrored(order: int) -> int:
    return order & EQUAL | (order & LESS) << 2 | (order & GREATER) >> 2
