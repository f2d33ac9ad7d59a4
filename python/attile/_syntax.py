"""Python's parser, for any thread. In early releases of 3.11, two threads inside it at once can raise SystemError."""

import ast
import os
import threading

_parsing = threading.RLock()
os.register_at_fork(before=_parsing.acquire, after_in_parent=_parsing.release, after_in_child=_parsing.release)


def syntax_of(source: str) -> ast.Module:
    with _parsing:
        return ast.parse(source)
