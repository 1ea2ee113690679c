"""PrefLib's orders: .soc, .soi, .toc and .toi."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from nashduel_service.errors import Fault, InputError, quote
from nashduel_service.readers.blocks import PromptBlock, ReadOptions
from nashduel_service.readers.formats.unpack import TextReader, bare_name, open_plain

_MAX_CHARACTERS = 2**26
_MAX_PLACES = 10_000_000
_ORDINAL = ("soc", "soi", "toc", "toi")
_NAME = "ALTERNATIVE NAME "
_TIER = r"(?:\d+|\{\d+(?:,\d+)*+\})"
_ORDER = re.compile(rf"(\d{{1,15}}):({_TIER}(?:,{_TIER})*+)?")


def read_preflib(text: TextReader, reading: ReadOptions) -> Iterator[PromptBlock]:
    """The file is one prompt, with a ranking for each voter."""
    content = text.whole(_MAX_CHARACTERS, "save it as a table of rankings")
    metadata = {
        key.strip().upper(): value.strip()
        for key, value in re.findall(r"^[ \t]*#([^:\n]*):(.*)", content, re.MULTILINE)
    }
    names = _names(metadata)
    rankings: list[list[list[str]]] = []
    voters = places = 0
    for row, line in enumerate(map(str.strip, content.split("\n")), start=1):
        if line and not line.startswith("#"):
            count, tiers = _order(line, names, row)
            voters, places = voters + count, places + count * sum(map(len, tiers))
            if places > _MAX_PLACES:
                message = f"the voters rank over the limit of {_MAX_PLACES:,} alternatives in all"
                raise InputError(Fault(f"{message}; count their votes into wins", row=row))
            rankings += [tiers] * count if tiers else []
    stated = metadata.get("NUMBER VOTERS", str(voters))
    if stated != str(voters):
        raise InputError(
            f"has the orders of {voters:,} voters, and NUMBER VOTERS is {quote(stated)}; "
            "if it is not cut short, correct that line"
        )
    yield PromptBlock.single(
        "PrefLib orders", reading, responses=[*names.values()], rankings=rankings
    )


def each_election_once(files: Sequence[Path]) -> list[Path]:
    """A folder's files, less PrefLib's `metadata.csv` and the files it derives from another."""
    elections: dict[str, list[Path]] = {}
    for file in files:
        if (name := bare_name(file)).suffix[1:] in _ORDINAL:
            elections.setdefault(name.stem, []).append(file)
    spare = {file for file in files if elections and file.name == "metadata.csv"}
    for versions in elections.values():
        if len(versions) > 1:
            spare.update(sorted(versions, key=_how_derived)[1:])
    return [file for file in files if file not in spare]


def _how_derived(path: Path) -> tuple[bool, bool, bool]:
    """Sorts an election's original file first. Derived ones say so, or fill in or break ties."""
    with open_plain(path) as file:
        derived = re.search(rb"(?im)^# *MODIFICATION TYPE: *(imbued|induced)", file.read(2**16))
    suffix = bare_name(path).suffix[1:]
    return bool(derived), suffix.endswith("c"), suffix.startswith("s")


def _names(metadata: dict[str, str]) -> dict[str, str]:
    """Each alternative's name, by its number."""
    kind = metadata.get("DATA TYPE", _ORDINAL[0])
    if kind.lower() not in _ORDINAL:
        raise InputError(f"is PrefLib's {quote(kind)}; only {', '.join(_ORDINAL)} hold rankings")
    names = {key[len(_NAME) :]: name for key, name in metadata.items() if key.startswith(_NAME)}
    if not names:
        raise InputError(f"has no lines such as '# {_NAME}1: name'; use PrefLib's current format")
    # Two candidates can have one name, or none.
    if len(set(names.values()) - {""}) < len(names):
        return {number: f"{number}: {name}" for number, name in names.items()}
    return names


def _order(line: str, names: dict[str, str], row: int) -> tuple[int, list[list[str]]]:
    found = _ORDER.fullmatch(re.sub(r"\s*([:,{}])\s*", r"\1", " ".join(line.split())))
    if not found:
        raise InputError(Fault(f"{quote(line)} is not an order such as 3: 1,{{2,4}}", row=row))
    tiers = [tier.strip("{}").split(",") for tier in re.findall(_TIER, found[2] or "")]
    listed = [number for tier in tiers for number in tier]
    if unknown := set(listed).difference(names):
        raise InputError(Fault(f"alternative {quote(min(unknown))} has no name above", row=row))
    if len(set(listed)) < len(listed):
        raise InputError(Fault("lists an alternative twice; list each once", row=row))
    return int(found[1]), [[names[number] for number in tier] for tier in tiers]
