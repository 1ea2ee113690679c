"""Reward models' servers on loopback, each with the formats, defaults and limits of the real one.

They follow vLLM 0.36, SGLang 1.0, Text Embeddings Inference 1.9 and llama.cpp.
"""

import json
import math

from judge_server import JudgeServer, Raw

BOS, USER, ASSISTANT, END = "<s>", "<|user|>", "<|assistant|>", "<|end|>"
CONTEXT = 200
"""In characters, which stand for tokens."""


def reward(prompt, response):
    return 1.5 * len(response) - 0.25 * len(prompt) - 4


def chat_template(messages, opens_reply=False):
    turns = (f"<|{message['role']}|>{message['content']}{END}" for message in messages)
    return BOS + "".join(turns) + ASSISTANT * opens_reply


def reward_of_chat(text):
    """The model knows one format. Any other, such as a second BOS token, spoils its score."""
    prompt, _, response = text.removeprefix(BOS + USER).removesuffix(END).partition(END + ASSISTANT)
    turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": response}]
    well_formed = text == chat_template(turns) and "<|" not in prompt + response
    return reward(prompt, response) if well_formed else -len(text) / 1000


def _sigmoid(x):
    return 1 / (1 + math.exp(-x))


def _reply(body, status=200):
    return Raw(status, json.dumps(body).encode())


def _ranked(scores, name):
    return sorted(({"index": i, name: x} for i, x in enumerate(scores)), key=lambda x: -x[name])


class RewardServer(JudgeServer):
    def __init__(self):
        super().__init__()
        self.url = self.url.removesuffix("/v1")
        self.scored = []
        """Each input that the model has read, but for the probe's."""
        self.model = reward

    def answer(self, body, path):
        self.bodies.append(body)
        route = getattr(self, "post" + path.replace("/", "_"), None)
        return self.screen(body) or (route(body) if route else _reply({"detail": "Not Found"}, 404))

    def read(self, *texts):
        if "Peru" not in texts[0]:
            self.scored.append(texts)
        return self.model(*texts) if len(texts) == 2 else reward_of_chat(*texts)


class Vllm(RewardServer):
    def post_classify(self, body):
        if "messages" in body:
            text = chat_template(body["messages"], body.get("add_generation_prompt", False))
        else:
            text = BOS * body.get("add_special_tokens", True) + body["input"]
        if len(text) > CONTEXT:
            return _reply({"error": {"message": "This model's maximum context length is…"}}, 400)
        probs = [self._activated(self.read(text), body)]
        return _reply({"data": [{"index": 0, "label": None, "probs": probs, "num_classes": 1}]})

    def post_rerank(self, body):
        if "documents" not in body:
            return _reply({"error": {"message": "documents: Field required"}}, 400)
        scores = [self._activated(self.read(body["query"], x), body) for x in body["documents"]]
        return _reply({"results": _ranked(scores, "relevance_score")})

    def _activated(self, score, body):
        return score if body.get("use_activation") is False else _sigmoid(score)


class Sglang(RewardServer):
    def post_tokenize(self, body):
        text = chat_template(body["messages"], body.get("add_generation_prompt", True))
        return _reply({"tokens": list(map(ord, text)), "count": len(text)})

    def post_classify(self, body):
        texts = ["".join(map(chr, ids)) for ids in body.get("input_ids", [])]
        texts += [BOS + text for text in body.get("text", [])]
        if max(map(len, texts)) > CONTEXT:
            return _reply({"error": {"message": "The input is longer than the maximum"}}, 400)
        return _reply([{"embedding": [self.read(text)], "meta_info": {}} for text in texts])

    def post_v1_classify(self, body):
        return _reply({"data": [{"probs": [1.0]} for _ in body["input"]]})

    def post_v1_rerank(self, body):
        return _reply(_ranked([self.read(body["query"], x) for x in body["documents"]], "score"))


class OlderSglang(Sglang):
    def post_tokenize(self, body):
        return _reply({"object": "error", "message": "prompt: Field required"}, 400)


class Tei(RewardServer):
    labels = 1

    def post_predict(self, body):
        inputs = body["inputs"]
        is_batch = isinstance(inputs, list) and isinstance(inputs[0], list)
        inputs = inputs if is_batch else [inputs if isinstance(inputs, list) else [inputs]]
        if isinstance(scores := self._scores(inputs, body), Raw):
            return scores
        found = [[{"score": x, "label": f"LABEL_{i}"} for i in range(self.labels)] for x in scores]
        return _reply(found if is_batch else found[0])

    def post_rerank(self, body):
        if "texts" not in body:
            return Raw(422, b"Failed to deserialize the JSON body: missing field `texts`")
        scores = self._scores([[body["query"], text] for text in body["texts"]], body)
        return scores if isinstance(scores, Raw) else _reply(_ranked(scores, "score"))

    def _scores(self, inputs, body):
        if len(json.dumps(body)) > 2_000_000:
            return Raw(413, b"Failed to buffer the request body: length limit exceeded")
        too_long = any(len("".join(texts)) > CONTEXT for texts in inputs)
        if (
            len(inputs) > 32
            or max(map(len, inputs)) > 2
            or (too_long and not body.get("truncate", 1))
        ):
            return _reply({"error": "Input validation error", "error_type": "Validation"}, 422)
        inputs = [[BOS + x[0]] if len(x) == 1 else [x[0], x[1][:CONTEXT]] for x in inputs]
        scores = [self.read(*texts) for texts in inputs]
        return scores if body.get("raw_scores") else list(map(_sigmoid, scores))


class LlamaCpp(RewardServer):
    def post_rerank(self, body):
        texts = body.get("documents", body.get("texts"))
        if max(map(len, texts)) > CONTEXT:
            return _reply({"error": {"message": "input (900 tokens) is too large to process"}}, 500)
        scores = [self.read(body["query"], text) for text in texts]
        if "texts" in body:
            return _reply(_ranked(scores, "score"))
        return _reply({"results": _ranked(scores, "relevance_score")})

    post_v1_rerank = post_rerank
