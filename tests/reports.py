"""Data for the tests of reports, and a way to read a report without a browser."""

import gzip
import json
import re
from base64 import b64decode
from collections import Counter
from html import unescape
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
    """`text` is what shows without a script, and `prompts` is what the script would list."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self._texts = Counter(), set(), []
        data = re.search(r'<div id="data" hidden>(.*?)</div>', html)
        columns = json.loads(gzip.decompress(b64decode(data[1]))) if data else {}
        rows = zip(*columns.values(), strict=True)
        self.prompts = [dict(zip(columns, row, strict=True)) for row in rows]
        commands = re.findall("<pre>(.*?)</pre>", html)
        self.commands = [unescape(re.sub("</?bdi.*?>", "", command)) for command in commands]
        self.feed(html.replace(data[0], "") if data else html)
        self.text = " ".join(" ".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        if self.lasttag not in ("style", "script"):
            self._texts.append(data)
