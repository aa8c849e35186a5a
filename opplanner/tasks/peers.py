"""Other runtimes, with their graph optimisations on, each as a function from inputs to outputs."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from opplanner.ir import Array
from opplanner.support.errors import Error

Session: TypeAlias = Callable[[Mapping[str, Array]], list[Array]]


def _imported(name: str, title: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        fix = f"Install the extra: pip install 'opplanner[{name}]'."
        raise Error("missing-dependency", f"{title} is not installed.", fix) from None


def onnx_runtime(path: Path) -> Session:
    onnxruntime = _imported("onnxruntime", "ONNX Runtime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    return lambda inputs: [np.asarray(y) for y in session.run(None, dict(inputs))]


def open_vino(path: Path) -> Session:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or it reports its use over the network
    core = _imported("openvino", "OpenVINO").Core()
    model = core.compile_model(str(path), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    taken = {name for port in model.inputs for name in port.names}
    return lambda inputs: list(model({name: x for name, x in inputs.items() if name in taken}).values())


PEERS: dict[str, Callable[[Path], Session]] = {"onnxruntime": onnx_runtime, "openvino": open_vino}
