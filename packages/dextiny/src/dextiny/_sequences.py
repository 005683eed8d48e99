"""Common subsequences of long lists, in time linear in their length."""

from collections.abc import Callable, Sequence

type Pairs = list[tuple[int, int]]

_HORIZON = 192
"""How many edits one search explores. Within it the result is optimal."""


def common(a: Sequence[int], b: Sequence[int]) -> Pairs:
    """Increasing index pairs of equal items, by Myers's greedy search.

    That search is quadratic in the number of edits. So past `_HORIZON` it keeps the first half of
    the path that got furthest, and starts again from there.
    """
    n, m = len(a), len(b)
    head = 0
    while head < min(n, m) and a[head] == b[head]:
        head += 1
    while min(n, m) > head and a[n - 1] == b[m - 1]:
        n, m = n - 1, m - 1
    pairs = [(i, i) for i in range(head)]
    x = y = head
    while x < n and y < m:
        for start, end, diagonal in _search(a, b, x, y, n, m):
            pairs.extend((i, i - diagonal) for i in range(start, end))
            x, y = end, end - diagonal
    return pairs + list(zip(range(n, len(a)), range(m, len(b)), strict=True))


def _search(
    a: Sequence[int], b: Sequence[int], x: int, y: int, n: int, m: int
) -> list[tuple[int, int, int]]:
    """Runs of equal items from (x, y) towards (n, m), as start and end in `a`, and `x - y`."""
    # For each number of edits and each diagonal: where its run starts and ends, and its parent.
    rounds: list[dict[int, tuple[int, int, int]]] = []
    starts = {x - y: (x, 0)}
    while len(rounds) <= _HORIZON:
        runs = {}
        for diagonal, (start, parent) in starts.items():
            end, limit = start, min(n, m + diagonal)
            while end < limit and a[end] == b[end - diagonal]:
                end += 1
            runs[diagonal] = start, end, parent
        rounds.append(runs)
        if finished := n - m in runs and runs[n - m][1] == n:
            break
        starts = {}
        for diagonal, (_, end, _) in runs.items():
            for to, start in ((diagonal + 1, end + 1), (diagonal - 1, end)):
                if start <= n and start - to <= m and (to not in starts or starts[to][0] < start):
                    starts[to] = start, diagonal

    diagonal = max(runs, key=lambda k: (2 * runs[k][1] - k, -abs(k - (n - m))))
    path = []
    for runs in reversed(rounds):
        start, end, parent = runs[diagonal]
        path.append((start, end, diagonal))
        diagonal = parent
    path.reverse()
    return path if finished else path[: len(path) // 2]


def best_scoring(n: int, m: int, score: Callable[[int, int], float]) -> Pairs:
    """The increasing index pairs with the greatest total score. Quadratic: for short lists."""
    total = [[0.0] * (m + 1) for _ in range(n + 1)]
    for i in reversed(range(n)):
        for j in reversed(range(m)):
            total[i][j] = max(total[i + 1][j], total[i][j + 1], total[i + 1][j + 1] + score(i, j))
    pairs, i, j = [], 0, 0
    while i < n and j < m:
        if (gain := score(i, j)) and total[i][j] == total[i + 1][j + 1] + gain:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        elif total[i][j] == total[i + 1][j]:
            i += 1
        else:
            j += 1
    return pairs
