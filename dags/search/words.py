import re

_WORD = re.compile(r"[^\W\d_]{2,30}")


def words(text):
    return _WORD.findall(text.lower())
