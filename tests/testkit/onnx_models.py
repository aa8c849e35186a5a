"""Small ONNX models in the text syntax, and ways to run them."""

import onnx.parser
from testkit.refusals import refused

import opplanner as op
from opplanner.api import as_graph
from opplanner.formats.onnx.reader import read_onnx


def model_of(text, opset=18, functions=""):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(f"{header} g {text} {functions}")


def function(text, opset=18):
    return f'<domain: "local", opset_import: ["": {opset}, "local": 1]> {text}\n'


def graph_from(source):
    return as_graph(read_onnx(model_of(source) if isinstance(source, str) else source))


def outputs(source, **inputs):
    """Of a model, a text or a path."""
    return op.plan(graph_from(source), backend="reference").run(inputs)


def refusal(source, **inputs):
    return refused(outputs, source, **inputs)
