"""Users' text, made safe to print."""


def printable(text: str) -> str:
    """`text` with control characters written out, so that they cannot act on the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
