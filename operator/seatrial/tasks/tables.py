"""What the models of task.toml share: their types, and pydantic's errors in words that name the key and the mend."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from seatrial.tasks import fields
from seatrial.tasks.fields import FieldError, dotted, wrong

Text = Annotated[str, BeforeValidator(fields.text)]
NonEmpty = Annotated[str, Field(min_length=1), BeforeValidator(fields.text)]
Number = Annotated[float, BeforeValidator(fields.number)]
Whole = Annotated[int, BeforeValidator(fields.whole)]
User = Annotated[str | None, BeforeValidator(fields.user)]


class TomlTable(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)  # an unknown key is only a warning

    @classmethod
    def read(cls, file: str, values: Any, path: str = "") -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as errors:
            first = errors.errors()[0]
        for key in first["loc"]:
            parent, path = path, f"{path}[{key}]" if isinstance(key, int) else dotted(path, key)
        value, context = first["input"], first.get("ctx", {})
        match first["type"]:
            case "value_error":
                error = context["error"]
            case "missing" | "string_too_short":
                error, path = fields.missing(str(key), value), parent
            case "literal_error":
                error = fields.not_one_of(value, re.findall(r"'(.+?)'", context["expected"]))
            case "list_type" if isinstance(value, dict):
                header = re.sub(r"\[\d+\]", "", path)
                error = wrong(value, f"a list; write its header as [[{header}]]")
            case kind:
                error = wrong(value, _WANTED[kind]) if kind in _WANTED else FieldError(first["msg"])
        raise error.at(file, path)

    def tables(self, path: str = "") -> Iterator[tuple[str, "TomlTable"]]:
        """This one and all within it, each with its path."""
        yield path, self
        for key, value in vars(self).items():
            if isinstance(value, TomlTable):
                yield from value.tables(dotted(path, key))
            elif isinstance(value, list):
                for index, item in enumerate(value):
                    yield from item.tables(dotted(path, f"{key}[{index}]")) if isinstance(item, TomlTable) else ()

    def for_plan(self) -> Any:
        """Of a table whose fields are those of a type in the plan."""
        return dict(vars(self))


_WANTED = {
    "string_type": "a string; put it in quotes",
    "list_type": "a list; put it in [brackets]",
    "dict_type": "a table of keys and values",
    "model_type": "a table of keys and values",
}
