"""Data for the tests of reports, and a way to read a report without a browser."""

import json
from collections import Counter
from html.parser import HTMLParser

HOSTILE = [
    "</script><script>window.attacked = 1</script>",
    '"><img src=x onerror="window.attacked = 1">',
    "</svg></title></style><svg onload='window.attacked = 1'>",
    "{{ 7 * 7 }} &amp; <!-- <a href=//example.invalid>",
]


def ring_of_votes(prompt, names, won, lost):
    """Each name beats the next, and the last the first."""
    pairs = list(zip(names, [*names[1:], names[0]], strict=True))
    votes = [
        {"a": a, "b": b, "winner": winner, "weight": weight}
        for a, b in pairs
        for winner, weight in (("a", won), ("b", lost))
    ]
    return {"id": prompt, "comparisons": votes}


def as_lines(*prompts):
    return "".join(json.dumps(prompt) + "\n" for prompt in prompts)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self._texts = Counter(), set(), []
        self.feed(html)
        self.text = " ".join(" ".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        if self.lasttag not in ("style", "script"):
            self._texts.append(data)
