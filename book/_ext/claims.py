"""A chapter checks what it claims with asserts. Here they become calls of `claim`.

The build runs them as they are. A student's notebook only reports a claim that fails,
and goes on. The tests run that same form, so every message is known to print.
"""

import ast

FAILED = "This claim no longer holds."

REPORTING = f'''\
def claim(holds, sentence):
    """Check a sentence of the text. Your changes may well make it false."""
    if not holds:
        print("{FAILED}", sentence)
'''

RAISING = f"""\
def claim(holds, sentence):
    assert holds, "{FAILED} " + sentence
"""


def as_calls(source: str) -> str:
    """Rewrite each ``assert holds, sentence`` as ``claim(holds, sentence)``."""
    lines = source.encode().splitlines(keepends=True)  # ast counts columns in bytes
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Assert):
            first, last, end = node.lineno - 1, node.end_lineno - 1, node.end_col_offset
            lines[last] = lines[last][:end] + b")" + lines[last][end:]
            lines[first] = lines[first].replace(b"assert ", b"claim(", 1)
    return b"".join(lines).decode()
