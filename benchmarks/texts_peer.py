"""The peers of `texts.py`, in an environment of their own. It reads lists of samples as JSON."""

import json
import sys
import time
import warnings
from importlib.util import find_spec
from pathlib import Path
from runpy import run_path

import numpy as np
from fast_bleu import SelfBLEU
from scipy.sparse import csr_matrix
from vendi_score.text_utils import ngram_vendi_score

# Importing the whole of diversity 0.3.1 needs spaCy, which it does not declare.
MODULE = Path(find_spec("diversity").origin).with_name("ngram_diversity.py")
ngram_diversity_score = run_path(MODULE)["ngram_diversity_score"]
# vendi-score 0.0.3 uses a name that SciPy 1.14 removed.
csr_matrix.A = property(csr_matrix.toarray)
warnings.simplefilter("ignore")

PEERS = {
    "distinct_ngrams": lambda texts: ngram_diversity_score(texts, 4) / 4,
    "vendi": lambda texts: ngram_vendi_score(texts, tokenizer=str.split),
    "self_bleu": lambda texts: np.mean(
        SelfBLEU([text.split() for text in texts], {4: (0.25,) * 4}).get_score()[4]
    ),
}

prompts, found = json.load(sys.stdin), {}
for name, peer in PEERS.items():
    peer(prompts[0])
    start = time.perf_counter()
    values = [float(peer(texts)) for texts in prompts]
    found[name] = {"values": values, "seconds": (time.perf_counter() - start) / len(prompts)}
print(json.dumps(found))
