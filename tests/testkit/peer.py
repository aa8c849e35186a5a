"""Runs an ONNX file on ONNX Runtime."""

import onnxruntime


def on_onnx_runtime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options).run(None, inputs)
