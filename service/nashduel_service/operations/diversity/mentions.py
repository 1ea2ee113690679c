"""What a sample says outright: a short response that it names, or a final answer in a box.

Shared words cannot tell "tea over coffee" from "coffee over tea", so these rules read the text in
order. Where they are unsure they name no response, since a wrong match would skew an audit.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from nashduel_service.operations.diversity.common_words import COMMON_WORDS, NEGATIONS
from nashduel_service.ragged import Ints, Texts

_MOST_WORDS = 5
# A letter of a script with spaces. Chinese and Japanese words have no boundary to look for.
_LETTER = r"[^\W_\u2e80-\u9fff]"
_WORD = re.compile(rf"-?{_LETTER}+(?:\.\d+)?|\w")
_BETWEEN_WORDS = r"[^\w\n]{0,3}"
_SAYS_NOTHING_ALONE = {*COMMON_WORDS.split(), *NEGATIONS.split(), "yes"}
_DISMISSALS = "|".join([*NEGATIONS.split(), "over", "than", "instead", "unlike", "without", "比"])
# Each looks at the few characters before a mention, or after it.
_DISMISSED = re.compile(
    rf"(?<!{_LETTER})(?:{_DISMISSALS})(?!{_LETTER})(?:[ '’*]*(?:{_LETTER}+\b|\w)){{0,3}}[ *]*$"
)
_JOINS_TWO = re.compile(r"[\s*]*(?:and|or|nor|vs\.?|versus|/|和|或|还是)[\s*]*")
_ENDS_A_CLAUSE = re.compile(r"[*\"”)]*\s*(?:$|[,!:;\n—，。！：；]|\.(?!\d))")
_NEARBY = 40
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}")


class ShortResponses:
    """Those of a prompt's responses that a sample could name, such as "Tea" or "No"."""

    def __init__(self, texts: Sequence[str]) -> None:
        phrases = {index: _WORD.findall(text.lower()) for index, text in enumerate(texts)}
        self.phrases = {i: x for i, x in phrases.items() if 0 < len(x) <= _MOST_WORDS}
        # The longest come first, so that "green tea" is not also a mention of "tea".
        self._order = sorted(self.phrases, key=lambda i: -len("".join(self.phrases[i])))
        groups = (f"({_BETWEEN_WORDS.join(map(re.escape, self.phrases[i]))})" for i in self._order)
        self._pattern = re.compile(rf"(?<!{_LETTER})(?:{'|'.join(groups)})(?!{_LETTER})")

    def named_by(self, sample: str) -> int | None:
        """The response that it chooses; −1 if that is unclear; None if it mentions none."""
        text = sample.lower().lstrip(' \n*#"“(')
        found = [(x, self._order[(x.lastindex or 1) - 1]) for x in self._pattern.finditer(text)]
        if found and found[0][0].start() == 0 and _ENDS_A_CLAUSE.match(text, found[0][0].end()):
            return found[0][1]
        # Words such as "no" and "a" are all over any text, and only choose by opening it.
        found = [(x, i) for x, i in found if not set(self.phrases[i]) <= _SAYS_NOTHING_ALONE]
        listed = {
            place + side
            for place, ((x, _), (following, _)) in enumerate(pairwise(found))
            for side in (0, 1)
            if _JOINS_TWO.fullmatch(text, x.end(), following.start())
        }
        chosen = {
            index
            for place, (x, index) in enumerate(found)
            if place not in listed
            and not _DISMISSED.search(text, max(x.start() - _NEARBY, 0), x.start())
        }
        return chosen.pop() if len(chosen) == 1 else -1 if found else None


def boxed_answers(texts: Texts) -> Ints:
    r"""Equal numbers for the texts whose last `\boxed{}` is the same, and −1 for no box."""
    numbers, seen = np.full(len(texts), -1), dict[str, int]()
    for index, text in enumerate(texts):
        if (start := text.rfind("\\boxed{")) >= 0 and (found := _BOXED.match(text, start)):
            answer = "".join(found[1].split()).replace("\\dfrac", "\\frac")
            numbers[index] = seen.setdefault(answer, len(seen))
    return numbers
