"""What the benchmarks share: a fair race, and Markdown tables."""

import time


def race(sides, rounds=6, burst=0.08):
    """The best time of each call. They take turns, each after a pause for threads to fall asleep."""
    best = dict.fromkeys(sides, float("inf"))
    for _ in range(rounds):
        for name, call in sides.items():
            time.sleep(0.1)
            until = time.perf_counter() + burst
            while (start := time.perf_counter()) < until:
                call()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def header(*titles):
    print()
    row(*titles)
    row("---", *["---:"] * (len(titles) - 1))


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
