"""What a YAML or JSON graph file may hold."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from opplanner.claims.input_ranges import Interval
from opplanner.formats.spec_file import SpecFile
from opplanner.graph.declared_shapes import read_size
from opplanner.ir import DType
from opplanner.support.errors import Error
from opplanner.support.validation import Model

FORMAT = 1

_DTYPE_NAMES = tuple(dict.fromkeys(name for dtype in DType for name in (dtype.value, dtype.numpy.name)))


def _dtype(name: Any) -> DType:
    try:
        return DType.parse(str(name).strip())
    except Error as error:
        raise ValueError(error.fix) from None


def _size(written: Any) -> int | str:
    if (size := read_size(written)) is None:
        raise ValueError("Give a whole number from 0, or a name such as batch for a size that varies")
    return size


def _not_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Give a number")
    return value


def _names(names: Any) -> list[str] | dict[str, str]:
    """Null stands for an optional input or result that is left out."""
    if isinstance(names, dict):
        return dict(zip(names, _names(list(names.values())), strict=True))
    names = names if isinstance(names, list) else [names]
    if not all(name is None or isinstance(name, str) for name in names):
        raise ValueError(
            "Give names of values: declare a number under constants, or quote it if it is a name"
        )
    return [name or "" for name in names]


DTypeName = Annotated[DType, BeforeValidator(_dtype, Literal[_DTYPE_NAMES])]
Shape = list[Annotated[int | str, PlainValidator(_size, int | str | None)]]
Scale = Annotated[int, BeforeValidator(_not_bool)]
Names = Annotated[
    list[str] | dict[str, str], PlainValidator(_names, str | list[str | None] | dict[str, str | None])
]


class InputEntry(Model):
    dtype: DTypeName
    shape: Shape = Field(description="A string names a size that varies. Each null is a size of its own.")
    range: Interval | None = Field(None, description="Both ends included, in stored units.")
    scale: Scale = Field(1, description="Of an i64 tensor: real value = stored / scale.")
    finite: bool = Field(True, description="False admits NaN and the infinities.")


class ConstantEntry(Model):
    value: Any = Field(None, description="A number, or nested lists of numbers.")
    file: str | None = Field(None, description="A tensor file, from the graph file's folder.")
    tensor: str | None = Field(None, description="Its name in that file; by default the constant's.")
    sha256: str | None = Field(None, description="Of its elements, little-endian and in row-major order.")
    dtype: DTypeName | None = None
    shape: Shape | None = None
    scale: Scale = 1

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.value is None) == (self.file is None):
            raise ValueError("Give either value or file")
        if self.tensor is not None and self.file is None:
            raise ValueError("Give tensor only with file")
        return self


def _spelled_out(constant: Any) -> Any:
    return constant if isinstance(constant, dict) else {"value": constant}


class SourceEntry(Model):
    place: str = Field(description="A file and a line, as in head.py:8.")
    module: str = Field("", description="The path of a torch module.")
    text: str = Field("", description="Of that line.")


class NodeEntry(Model):
    op: str | None = Field(None, description="An operator, as `opplanner ops` lists them.")
    onnx: str | None = Field(None, description="An ONNX file, from the graph file's folder.")
    inputs: Names = Field([], description="Values, in order or by the name of the input that takes each.")
    outputs: Names | None = Field(None, description="Names for the results; by default the node's.")
    attributes: dict[str, Any] | None = None
    source: SourceEntry | None = Field(None, description="The code that the node was exported from.")

    @model_validator(mode="after")
    def _has_op_or_onnx(self) -> Self:
        if (self.op is None) == (self.onnx is None):
            raise ValueError("Give either op or onnx")
        if self.onnx is not None and self.attributes:
            raise ValueError("An ONNX file takes no attributes")
        return self


class GraphFile(SpecFile):
    """A graph of operators, with the domain and claims that it is checked under."""

    format: Literal[1]
    name: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    inputs: dict[str, InputEntry] = Field({})
    constants: dict[
        str,
        Annotated[
            ConstantEntry, BeforeValidator(_spelled_out, ConstantEntry | float | bool | str | list[Any])
        ],
    ] = Field({})
    nodes: dict[str, NodeEntry] = Field({})
    outputs: Names = Field(description="Values, or a mapping from the name of each output to its value.")
