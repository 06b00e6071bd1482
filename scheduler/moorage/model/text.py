"""Names, labels and messages are users' text, and must not steer a terminal."""


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
