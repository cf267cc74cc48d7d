"""The options that a model or a trainer declares, and checking a user's values against them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ctlabel.errors import Refusal


@dataclass(frozen=True)
class Option:
    """Text out of `choices`, or a whole number within `limits`. (OHIF cuts the decimals off what is typed.)"""

    name: str
    default: str | int
    help: str
    choices: tuple[str, ...] = ()
    limits: tuple[int, int] = (0, 0)

    def parse(self, value: Any) -> str | int:
        if self.choices:
            if isinstance(value, list) and value:  # a viewer's list, with the chosen entry first
                value = value[0]
            if str(value) not in self.choices:
                raise Refusal(f"Option {self.name} cannot be {str(value)[:40]!r}; choose {', '.join(self.choices)}.")
            return str(value)
        text, (low, high) = str(value).strip().removesuffix(".0"), self.limits
        if not (text.isascii() and text.isdigit() and len(text) < 10 and low <= int(text) <= high):
            raise Refusal(f"Option {self.name} must be a whole number from {low} to {high}, not {text[:40]!r}.")
        return int(text)


def parse_options(declared: Sequence[Option], given: Mapping[str, Any], owner: str) -> dict[str, Any]:
    by_name = {option.name: option for option in declared}
    for name in given:
        if name not in by_name:
            known = f"its options are {', '.join(by_name)}" if by_name else "it has none"
            raise Refusal(f"{owner} has no option {name[:40]!r}; {known}.")
    return {name: option.parse(given.get(name, option.default)) for name, option in by_name.items()}
