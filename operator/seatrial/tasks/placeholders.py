"""`{{ instruction }}` in a variant's instruction, and `{{ '{{' }}` for two literal braces."""

import re

from seatrial.tasks.problems import suggestion

INSTRUCTION_PLACEHOLDER = "{{ instruction }}"
_BRACES = "{{ '{{' }}"
_KNOWN = re.compile(r"""\{\{\s*(?:(instruction)|'\{\{'|"\{\{")\s*\}\}""")
_UNKNOWN = re.compile(r"\{\{[^}\n]{0,60}\}{0,2}")


def render(template: str, instruction: str) -> str:
    return _KNOWN.sub(lambda found: instruction if found[1] else "{{", template)


def as_literal(text: str) -> str:
    return text.replace("{{", _BRACES)


def placeholder_problem(variant: str, template: str | None) -> str | None:
    found = _UNKNOWN.search(_KNOWN.sub("\n", template or ""))
    if found is None:
        return None
    is_near = suggestion(found[0].strip("{} \t"), ["instruction"])
    known = f"Did you mean {INSTRUCTION_PLACEHOLDER}?" if is_near else f"The only one is {INSTRUCTION_PLACEHOLDER}."
    return f"the variant {variant} has the unknown placeholder {found[0]}. {known} For literal braces, write {_BRACES}"
