"""The manual's fenced blocks as steps, and the make target that runs each.

A step is a command of an `sh` block, or a whole block of another language. A `text` or `json` block
shows the output of the step before it. `make test` runs every step that is not named here.
"""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]

# The first pattern that a step has decides, and these come before `SLOW`.
NEVER = {
    r"^docker |^FROM ": "needs a container engine; check-chart runs the Dockerfile's own steps",
    r"^kubectl port-forward": "needs a kubelet",
    r"integrations\.verl": "needs a GPU; check-verl runs its overrides",
}
SLOW = {
    # 0.0.0.0 is every address, so it belongs in that target's private network.
    r"^helm |kubectl |--host 0\.0\.0\.0": "check-chart",
    r"^hf |choices\.csv|judged\.jsonl": "check-encoder",
    r"import ray$": "check-ray",
    r"^from tunix": "check-tunix",
    r"^from trl |GRPOTrainer\(": "check-trl",
    # These install, or need a process of their own.
    r"^pip |^make serve|^nashduel serve|serve\.log|job-7|^python ": "check-docs",
    # These compile kernels that no other test does.
    r"simulate\b|\.train\(|covariate": "check-docs",
}

_FENCED = re.compile(r"^( *)(```+|~~~+)([^\n]*)\n(.*?)^\1\2$", re.MULTILINE | re.DOTALL)
# A command goes on after a backslash, and inside single quotes.
_COMMAND = re.compile(r"(?:\\\n|'[^']*'|#.*|[^\n])+")


class Step(NamedTuple):
    place: str
    language: str
    code: str
    shown: tuple = ()
    """The language and the text of the output that the page shows."""

    @property
    def pattern(self):
        found = (key for key in NEVER | SLOW if re.search(key, self.code, re.MULTILINE))
        return next(found, None)

    @property
    def target(self):
        return SLOW.get(self.pattern) if self.pattern else "test"


def prose(page):
    """A page without its fenced blocks."""
    return _FENCED.sub("", page.read_text(encoding="utf-8"))


def steps(page):
    text, found = page.read_text(encoding="utf-8"), []
    assert not re.search("```|~~~", prose(page)), f"{page.name} has a stray fence"
    for block in _FENCED.finditer(text):
        indent, _, language, body = block.groups()
        body = re.sub(f"(?m)^{indent}", "", body)
        place = f"{page.name}:{len(text[: block.start()].splitlines()) + 1}"
        if language in ("text", "json"):
            assert found, f"{place} is the output of nothing"
            assert not found[-1].shown, f"{place} is a second output"
            found[-1] = found[-1]._replace(shown=(language, body))
        elif language == "sh":
            found += (Step(place, language, command) for command in _COMMAND.findall(body))
        elif language:
            found.append(Step(place, language, body))
        else:
            assert re.search("[→↓─]", body), f"{place} is no diagram, so it needs a language"
    return found


def pages(target):
    """By the page's file name, the steps that a make target runs."""
    own = {page.name: [step for step in steps(page) if step.target == target] for page in PAGES}
    return {name: found for name, found in own.items() if found}
