"""Python's parser, for any thread. Before 3.11.5, two threads inside it at once can make it raise SystemError."""

import ast
import os
import threading

_parsing = threading.RLock()
os.register_at_fork(before=_parsing.acquire, after_in_parent=_parsing.release, after_in_child=_parsing.release)


def syntax_of(source: str) -> ast.Module:
    with _parsing:
        return ast.parse(source)
