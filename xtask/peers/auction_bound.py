"""An upper bound on what any clearing of a round can be worth, from HiGHS.

Usage: auction_bound.py ROUNDS.json. It prints a JSON list of bounds. Times are whole hours, and every start on the
hour is allowed. Nodes that are alike are counted together. Bids may be split, except in rounds of up to 16.
"""

import json
import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from common import die, venv

MOST_BIDS_FOR_THE_OPTIMUM = 16


def bound(auction: Any) -> float:
    from scipy.optimize import Bounds, LinearConstraint, milp
    from scipy.sparse import coo_array

    sets = {bid["set"]: set(auction["sets"][bid["set"]]) for bid in auction["bids"]}
    # Each stretch is a stock of its own, since a bid lies within one.
    stocks: Counter[tuple[Any, ...]] = Counter(
        (*stretch, frozenset(number for number, members in sets.items() if node in members))
        for node, stretches in enumerate(auction["nodes"])
        for stretch in stretches
    )
    gains: list[float] = []
    rows: dict[object, int] = {}
    limits: list[tuple[float, float]] = []
    entries: list[tuple[float, int, int]] = []

    def variable(gain: float) -> int:
        gains.append(gain)
        return len(gains) - 1

    def add(row: object, low: float, high: float, column: int, factor: float) -> None:
        if row not in rows:
            rows[row] = len(rows)
            limits.append((low, high))
        entries.append((factor, rows[row], column))

    for number, bid in enumerate(auction["bids"]):
        for start in range(bid["start"], bid["end"] - bid["hours"] + 1):
            wins, end = variable(0), start + bid["hours"]
            add(("once", number), 0, 1, wins, 1)
            add(("whole", wins), 0, 0, wins, -bid["count"])
            for stock, ((since, until, price, member_of), size) in enumerate(stocks.items()):
                if since <= start and end <= until and bid["set"] in member_of:
                    nodes = variable((bid["price"] - price) * bid["hours"])
                    add(("whole", wins), 0, 0, nodes, 1)
                    for hour in range(start, end):
                        add(("stock", stock, hour), 0, size, nodes, 1)

    factors, row_numbers, columns = zip(*entries, strict=True)
    matrix = coo_array((factors, (row_numbers, columns)), shape=(len(rows), len(gains)))
    result = milp(
        [-gain for gain in gains],
        constraints=LinearConstraint(matrix, *zip(*limits, strict=True)),
        integrality=[len(auction["bids"]) <= MOST_BIDS_FOR_THE_OPTIMUM] * len(gains),
        bounds=Bounds(0),
        options={"mip_rel_gap": 0},
    )
    if not result.success:
        die(f"HiGHS failed: {result.message}")
    return float(-result.fun)


if __name__ == "__main__":
    python = venv("highs", "scipy==1.16.2") / "python"
    if Path(sys.prefix) != python.parent.parent:
        os.execv(python, [str(python), "-B", *sys.argv])
    print(json.dumps([bound(auction) for auction in json.loads(Path(sys.argv[1]).read_text())]))
