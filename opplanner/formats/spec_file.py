"""The file behind `--spec`: a domain, claims and waivers."""

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, model_validator

from opplanner.claims.runtimes import with_file_read
from opplanner.claims.spec import Spec
from opplanner.claims.syntax import parse
from opplanner.formats.range_files import read_range_files
from opplanner.support.atomic import atomic_file
from opplanner.support.document_writing import document_content
from opplanner.support.documents import Document, read_document
from opplanner.support.errors import Error

FORMAT = 1


class SpecFile(Spec):
    """The domain, claims and waivers that a graph is checked under."""

    format: Literal[1] = 1
    json_schema: str | None = Field(None, alias="$schema", description="For editors. It is never opened.")

    @model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, data: Any) -> Any:
        """A key whose entries are all commented out reads as null."""
        return {key: value for key, value in data.items() if value is not None}

    def spec(self, document: Document) -> Spec:
        for key in ("assume", "require"):
            for place, text in enumerate(getattr(self, key)):
                try:
                    parse(text)
                except Error as error:
                    error.place = document.locate([key, place])
                    if text.count("(") != text.count(")") and len(getattr(self, key)) > 1:
                        error.fix = "Between [ and ] a comma ends an item, so put the expression in quotes."
                    raise
        return Spec.model_construct(**{key: getattr(self, key) for key in Spec.model_fields})


def read_spec(path: str | os.PathLike[str]) -> Spec:
    return spec_of(read_document(path, "bad-spec"))


def spec_of(document: Document) -> Spec:
    """Files that it names are found from its own folder."""
    folder = Path(document.path).parent
    document.check_format(FORMAT)
    read_range_files(document, folder)
    if "runtime" in document.data:
        document.data["runtime"] = with_file_read(document.data["runtime"], folder)
    return SpecFile.parse(document.data, document.code, document.locate).spec(document)


def write_spec(path: str | os.PathLike[str], spec: Spec) -> None:
    with atomic_file(path) as file:
        file.write(document_content({"format": FORMAT, **spec_data(spec)}, path))


def spec_data(spec: Spec) -> dict[str, Any]:
    return {key: value for key, value in spec if value}
