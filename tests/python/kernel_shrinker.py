"""Makes one of kernel_generator.py's kernels as small as it can be while it still fails."""

import re


def tidied(lines):
    """Without the variables and the parameters that nothing uses."""
    while True:
        words = re.findall(r"\w+", "\n".join(lines))
        kept = [
            line
            for line in lines
            if not (match := re.match(r" +(\w+)( =|,  #|: \w+,)", line)) or words.count(match[1]) > 1
        ]
        if kept == lines:
            return lines
        lines = kept


def simpler(lines, i):
    """Programs in which line `i` is gone or does less."""
    line, depth = lines[i], len(lines[i]) - len(lines[i].lstrip())
    end = next((j for j in range(i + 1, len(lines)) if not lines[j].startswith(" " * (depth + 1))), len(lines))
    if ",  # " in line:
        choices = [[re.sub("padded|offset|transposed|spaced|repeated", "dense", line)]]
    elif match := re.match(r"( +t\d+ = )(.*)(  # (.*), (\w+))", line):
        values = [f"full({match[4]}, 1, {match[5]})" if match[4] != "()" else "1", *re.findall(r"\bt\d+", match[2])]
        choices = [[match[1] + value + match[3]] for value in values]
    else:
        choices = [[], [inner[4:] for inner in lines[i + 1 : end]]][: 1 + (end > i + 1)] * (depth > 0)
    return [tidied(lines[:i] + choice + lines[end:]) for choice in choices if choice != [line]]


def shrunk(source, fails):
    lines = source.splitlines()
    # First whole statements, from the outside in; then each line, from the end.
    for depth in (4, 8, 12, None):
        i = len(lines)
        while (i := min(i, len(lines)) - 1) > 1:
            if depth is None or re.match(rf" {{{depth}}}(for|if|else|while|atomic|y\d+\[)", lines[i]):
                lines = next((fewer for fewer in simpler(lines, i) if fails("\n".join(fewer) + "\n")), lines)
    return "\n".join(lines) + "\n"
