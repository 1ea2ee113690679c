"""Time the default encoder beside its peers: `python benchmarks/encoder.py [PYTHON]`.

The texts are real generations from `../shared/data`. They fit one window, since the peers would
drop the rest of a longer one. PYTHON is an interpreter that has the peers; without one they are
installed.
"""

import sys

import numpy as np

from classes import read
from harness import fastest
from nashduel_service.models import local
from texts import ask_peers

# The number of texts, and the fewest and the most characters of each.
CASES = [(600, 20, 200), (100, 700, 900), (8, 200, 900)]


def main(python=None):
    encoder, random = local.LocalEncoder(None, 256), np.random.default_rng(0)
    pool = [row["generation_0"] for row in read("equivalent-pairs")]
    lists = []
    for count, *bounds in CASES:
        cut = (text[: random.integers(*bounds)] for text in pool if len(text) > bounds[1])
        lists.append(
            [text for text in dict.fromkeys(cut) if len(encoder._cut([text])[0]) == 1][:count]
        )
    network, peers = local._download() / "onnx/model.onnx", "sentence-transformers,onnxruntime"
    found = ask_peers(python, peers, "encoder_peer.py", lists, network)

    print(f"| Texts | Characters | nashduel, a second | {' | '.join(found[0])} |")
    print("| ---: | --- | ---: | ---: | ---: |")
    for texts, (_, fewest, most), theirs in zip(lists, CASES, found, strict=True):
        ours, seconds = fastest(lambda texts=texts: encoder.embed(texts), seconds=6)
        for peer in theirs.values():
            np.testing.assert_allclose(ours, peer["vectors"], atol=1e-4)
        rates = (len(texts) / x for x in (seconds, *(peer["seconds"] for peer in theirs.values())))
        print(f"| {len(texts)} | {fewest} to {most} | {' | '.join(f'{x:,.0f}' for x in rates)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
