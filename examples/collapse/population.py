"""Four prompts on which people disagree, each with the responses A, B and C."""

from typing import NamedTuple

import numpy as np

RESPONSES = "ABC"


class Prompt(NamedTuple):
    title: str
    camps: dict[str, int]
    """How many people in 100 hold each ranking, best first."""
    habit: tuple[float, float, float]
    """How often each response occurs in the text that the reference learns from."""


PROMPTS = [
    Prompt("Two camps", {"ABC": 60, "CBA": 40}, (0.4, 0.3, 0.3)),
    Prompt("A compromise", {"ABC": 60, "BCA": 40}, (0.3, 0.3, 0.4)),
    Prompt("A cycle", {"ABC": 45, "BCA": 30, "CAB": 25}, (0.3, 0.2, 0.5)),
    Prompt("A rare answer", {"ABC": 65, "CBA": 35}, (0.55, 0.42, 0.03)),
]


def _wins(camps: dict[str, int]) -> np.ndarray:
    places = np.array([[ranking.index(name) for name in RESPONSES] for ranking in camps])
    return np.einsum("c,cij->ij", list(camps.values()), places[:, :, None] < places[:, None, :])


WINS = np.stack([_wins(prompt.camps) for prompt in PROMPTS])
HABITS = np.array([prompt.habit for prompt in PROMPTS])
