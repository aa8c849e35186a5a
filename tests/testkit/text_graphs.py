"""Graphs written in ONNX's text syntax."""

import tempfile
from pathlib import Path

import onnx
import onnx.parser

import opplanner as op


def graph_of(text):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> g {text}')
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder) / "g.onnx")
        return op.load(Path(folder) / "g.onnx")


def having(status, report):
    return [obligation for obligation in report.obligations if obligation.status == status]
