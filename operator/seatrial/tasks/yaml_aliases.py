"""A few hundred bytes of YAML aliases can expand to gigabytes, or without end."""

from collections.abc import Iterator

import yaml


def expanded(root: yaml.Node, most: int) -> Iterator[yaml.Node]:
    """Each value as often as aliases use it, before anything is built. Raises OverflowError beyond `most`."""
    waiting, count = [root], 0
    while waiting:
        if (count := count + 1) + len(waiting) > most:
            raise OverflowError(f"it expands to over {most:,} values; use fewer aliases")
        yield (node := waiting.pop())
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
        elif isinstance(node, yaml.MappingNode):
            waiting += [value for _, value in node.value]
