"""Time crowd-kit's NoisyBradleyTerry on a CSV file of votes, and print the result as JSON.

`labellers.py` runs this file in an environment of its own. The model has no ties, so the peer gets
only the decisive votes.
"""

import json
import sys
import time

import pandas as pd
from crowdkit.aggregation import NoisyBradleyTerry


def main(path):
    votes = pd.read_csv(path).query("winner != 'tie'")
    start = time.perf_counter()
    left, right = (votes["prompt"] + "/" + votes[side] for side in "ab")
    label = left.where(votes["winner"] == "a", right)
    table = pd.DataFrame({"worker": votes["worker"], "left": left, "right": right, "label": label})
    NoisyBradleyTerry().fit(table)
    json.dump({"seconds": time.perf_counter() - start}, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1])
