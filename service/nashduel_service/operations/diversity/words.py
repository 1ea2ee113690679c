"""Texts as columns of hashed words, in any script. No Python code runs for each word.

A word is a run of letters, digits and marks, without its case. A number keeps its minus sign and
its decimal point. An emoji or a symbol such as `<` is a word of its own, and punctuation is none.
Scripts without spaces give a word at every character.
"""

import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nashduel_service.data.hashing import Hashes, checksums, mix
from nashduel_service.ragged import Flags, Ints, Segments, lengths_of

# A Han character is about a word. A letter of these other scripts is too common to tell texts
# apart, so it is taken with those after it. The keys begin the characters' Unicode names.
_UNSPACED = {"CJK": 1, "HIRAGANA": 2, "KATAKANA": 2, "THAI": 3, "LAO": 3, "KHMER": 3, "MYANMAR": 3}
_SEPARATOR, _LETTER = 0, 255
_DIGIT, _CAPITAL = 1, 2
# Prose has a capital in every sentence. Texts with fewer only quote a name or an acronym.
_WORDS_A_CAPITAL = 40
_MARKDOWN = "`|~"
_BASE = 0x9E3779B97F4A7C15
_USUAL_LENGTH = 2**20


class Words(NamedTuple):
    hashes: Hashes
    """Every text's words, end to end. A text without any has one, made of all its characters."""
    capitalised: Flags
    """Whether each starts with a capital letter or a digit, as names and numbers do."""
    texts: Segments
    lengths: Ints
    """The real words of each text, so 0 for an empty one."""
    has_case: Flags
    """Whether each text uses capitals, which Chinese, Arabic and lowercase English do not."""


def split_words(texts: Sequence[str]) -> Words:
    """The words of texts that are in Unicode's composed form.

    >>> split_words(["It's -3.5, OK?", "你好", "..."]).lengths.tolist()
    [4, 2, 0]
    """
    joined = "\n".join(["", *texts, ""])
    codes = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), np.uint32)
    folded, kinds, capital = _tables(codes)
    places = codes.astype(np.intp)
    starts, ends = _bounds(codes, kinds.take(places))
    hashes = _hashes(folded.take(places), starts, ends)
    initials = capital.take(places.take(starts))
    capitalised = initials > 0
    hashes[_option_letters(codes, starts, ends)] ^= np.uint64(_BASE)

    offsets = Segments(lengths_of(texts) + 1).ends
    firsts = starts.searchsorted(np.append(0, offsets))
    lengths = np.diff(firsts)
    capitals = np.diff(np.flatnonzero(initials == _CAPITAL).searchsorted(firsts))
    if len(bare := np.flatnonzero(lengths == 0)):
        whole = checksums(np.array([ascii(texts[i].strip()) for i in bare.tolist()], np.object_))
        hashes = np.insert(hashes, firsts[bare], mix(whole.astype(np.uint64)))
        capitalised = np.insert(capitalised, firsts[bare], False)
    has_case = capitals * _WORDS_A_CAPITAL > lengths
    return Words(hashes, capitalised, Segments(np.maximum(lengths, 1)), lengths, has_case)


@lru_cache(2**16)
def _character(code: int) -> tuple[int, int, int]:
    """Its code without case; its kind; and `_CAPITAL`, `_DIGIT` or 0.

    The kind is `_SEPARATOR`, `_LETTER`, or the length of the word that it starts on its own.
    """
    character = chr(code)
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    # Full-width letters and digits are common in Chinese and Japanese texts.
    plain = unicodedata.normalize("NFKC", character) if name.startswith("FULLWIDTH") else character
    if category[0] in "LMN" and not name.startswith("VARIATION"):
        kind = _UNSPACED.get(name.replace("-", " ").partition(" ")[0], _LETTER)
    else:
        # An unassigned code is most likely an emoji that is newer than this Python.
        kind = int((category[0] == "S" or category == "Cn") and plain not in _MARKDOWN)
    return (
        ord(plain.casefold()[0]),
        kind,
        _CAPITAL * character.isupper() or _DIGIT * character.isdigit(),
    )


_ASCII = np.array(list(map(_character, range(128))))


def _tables(codes: NDArray[np.uint32]) -> tuple[Hashes, NDArray[np.uint8], NDArray[np.uint8]]:
    """The three parts of `_character`, indexed by code, for the characters that occur."""
    others = np.unique(codes[codes > 127])
    known: Ints = np.append(np.arange(128), others)
    rows = np.vstack([_ASCII, np.reshape(list(map(_character, others.tolist())), (-1, 3))])
    folded, kinds, capital = (np.zeros(known[-1] + 1, x) for x in (np.uint64, np.uint8, np.uint8))
    folded[known], kinds[known], capital[known] = rows.T
    return folded, kinds, capital


def _bounds(codes: NDArray[np.uint32], kinds: NDArray[np.uint8]) -> tuple[Ints, Ints]:
    """The first and the last character of each word. The codes begin and end with a separator."""
    signs = np.flatnonzero((codes == ord("-")) | (codes == ord(".")))
    signs = signs[_is_digit(codes[signs + 1])]
    is_minus, before = codes[signs] == ord("-"), signs - 1
    in_a_number = np.where(is_minus, kinds[before] != _LETTER, _is_digit(codes[before]))
    kinds[signs[in_a_number]] = _LETTER

    letter, in_a_word = kinds == _LETTER, kinds != _SEPARATOR
    joined = letter[1:] & letter[:-1]
    starts = np.flatnonzero(in_a_word[1:] & ~joined) + 1
    lasts = np.flatnonzero(in_a_word[:-1] & ~joined)
    spans = kinds.take(starts)
    growing = np.flatnonzero((spans > 1) & (spans != _LETTER))
    for length in range(1, max(_UNSPACED.values())):
        growing = growing[(spans[growing] > length) & (kinds[lasts[growing] + 1] == spans[growing])]
        lasts[growing] += 1
    return starts, lasts


def _option_letters(codes: NDArray[np.uint32], starts: Ints, lasts: Ints) -> Ints:
    """The words "A" and "D" of a multiple choice, which are not the article or the end of "I'd"."""
    single = np.flatnonzero(starts == lasts)
    places = starts[single]
    letter, first, second = (codes.take(places + k, mode="clip") for k in range(3))
    is_article = (first == ord(" ")) & (second >= ord("A")) & (second <= ord("z"))
    return np.asarray(single[(letter == ord("D")) | ((letter == ord("A")) & ~is_article)])


def _is_digit(codes: NDArray[np.uint32]) -> Flags:
    return (codes >= ord("0")) & (codes <= ord("9"))


def _powers(count: int) -> Hashes:
    return np.full(count, _BASE, np.uint64).cumprod(dtype=np.uint64)


_usual_powers = cache(partial(_powers, _USUAL_LENGTH))


def _hashes(values: Hashes, starts: Ints, lasts: Ints) -> Hashes:
    """Each word as a polynomial in `_BASE`, modulo 2⁶⁴, from one running sum over all of them."""
    powers = (
        _usual_powers()[: len(values)] if len(values) <= _USUAL_LENGTH else _powers(len(values))
    )
    values *= powers
    sums = np.cumsum(values, out=values)
    # A word's terms start at the power of its place. This brings every word to the same power.
    words = (sums.take(lasts) - sums.take(starts - 1)) * powers.take(len(powers) - starts)
    return mix(words * np.uint64(pow(_BASE, -len(powers), 2**64)))
