"""The peers of `encoder.py`, in an environment of their own. It reads lists of texts as JSON."""

import json
import sys
import time

import numpy as np
import onnxruntime
from sentence_transformers import SentenceTransformer

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
session = onnxruntime.InferenceSession(sys.argv[1])


def plain_onnx(texts, size):
    """Default options, and padded batches of texts of like length."""
    order, vectors = np.argsort(list(map(len, texts))), np.empty((len(texts), 384))
    for batch in np.split(order, range(size, len(texts), size)):
        inputs = model.tokenizer([texts[i] for i in batch], padding=True, return_tensors="np")
        sums = (session.run(None, dict(inputs))[0] * inputs["attention_mask"][..., None]).sum(1)
        vectors[batch] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return vectors


PEERS = {
    "ONNX Runtime": plain_onnx,
    "sentence-transformers": lambda texts, size: model.encode(texts, batch_size=size),
}


def best_of(peer, texts):
    """Its fastest run, at its best batch size."""
    times = []
    for size in (4, 32, 4, 32):
        start = time.perf_counter()
        vectors = peer(texts, size)
        times.append(time.perf_counter() - start)
    return {"seconds": min(times), "vectors": vectors.tolist()}


lists = json.load(sys.stdin)
print(json.dumps([{name: best_of(peer, texts) for name, peer in PEERS.items()} for texts in lists]))
