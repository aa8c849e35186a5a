"""The C text that is written by hand, in the `.jinja` files beside this one."""

from functools import cache

import jinja2

from opplanner.backends.c import syntax
from opplanner.ir import DType
from opplanner.numerics import order


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"type": syntax.type_of, "commented": syntax.commented, "quoted": syntax.quoted}
    environment.globals |= {"order": order, "DType": DType, "literal": syntax.literal}
    return environment.get_template(f"{name}.jinja")


class Library:
    """The helper functions that one file uses, each after those that it calls."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}
        self.results: dict[str, DType] = {}  # of those that come from `numerics.elementary`
        self.has_floats = False

    def use(self, macro: str, *variant: object) -> str:
        """The name of a helper that `helpers.jinja` defines."""
        name = "_".join([macro, *map(str, variant)])
        if name not in self.definitions:
            self.definitions[name] = getattr(template("helpers").module, macro)(
                name, self.use, *variant
            ).strip()
        return name
