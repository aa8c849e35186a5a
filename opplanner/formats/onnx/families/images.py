"""Resampling, transposed convolution, pools and Fourier transforms."""

import numpy as np

from opplanner.formats.onnx.assembly import Assembly
from opplanner.formats.onnx.calls import Call
from opplanner.formats.onnx.rules import Attributes, Rule, bad_attribute, conv, single

_KERNEL = {"kernel_shape": "kernel"}
_MODES = {"bilinear": "linear", "bicubic": "cubic"}  # GridSample's names before opset 20
_RESIZE = {
    "coordinate_transformation_mode": "coordinates",
    "nearest_mode": "rounding",
    "keep_aspect_ratio_policy": "aspect",
    "cubic_coeff_a": "cubic_coefficient",
    "extrapolation_value": "fill",
}
_ROI_ALIGN = {
    "output_height": "height",
    "output_width": "width",
    "spatial_scale": "scale",
    "sampling_ratio": "samples",
}


def _resize(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    """Before opset 11, and in Upsample, the scales come second and the coordinates are fixed."""
    if call.opset < 11 or call.op_type == "Upsample":
        inputs = [*inputs[:1], "", *inputs[1:]]
        attributes = {"coordinates": "asymmetric", "rounding": "by_direction"} | attributes
    single(out, call, operator, inputs, attributes)


def _grid_sample(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    if isinstance(mode := attributes.get("mode"), str):
        attributes["mode"] = _MODES.get(mode, mode)
    single(out, call, operator, inputs, attributes)


def _roi_align(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    name = "coordinate_transformation_mode"
    shift = attributes.pop(name, "half_pixel" if call.opset >= 16 else "output_half_pixel")
    if shift not in ("half_pixel", "output_half_pixel"):
        raise bad_attribute(call, name)
    single(out, call, operator, inputs, attributes | {"half_pixel": shift == "half_pixel"})


def _dft(out: Assembly, call: Call, operator: str, inputs: list[str], attributes: Attributes) -> None:
    """Before opset 20 the axis is 1 unless an attribute gives it."""
    if call.opset < 20 and len(inputs) < 3:
        inputs = [*[*inputs, "", ""][:2], out.constant(call, "axis", np.array(1))]
    single(out, call, operator, inputs, attributes)


RULES = {
    "": {
        "Col2Im": Rule("fold"),
        "ConvTranspose": Rule("conv_transpose", {"group": "groups"}, build=conv),
        "DFT": Rule("dft", as_inputs={"axis": 2}, build=_dft),
        "DeformConv": Rule("deform_conv", {"group": "groups", "offset_group": "offset_groups"}, build=conv),
        "GlobalLpPool": Rule("global_lp_pool"),
        "GlobalMaxPool": Rule("global_max_pool"),
        "GridSample": Rule("grid_sample", {"padding_mode": "padding"}, build=_grid_sample),
        "LRN": Rule("local_response_norm", {"size": "width"}, {"alpha": float(np.float32(1e-4))}),
        "LpNormalization": Rule("lp_normalize"),
        "LpPool": Rule("lp_pool", _KERNEL),
        "MaxUnpool": Rule("max_unpool", _KERNEL),
        "Resize": Rule("resize", _RESIZE, build=_resize),
        "RoiAlign": Rule("roi_align", _ROI_ALIGN, build=_roi_align),
        "STFT": Rule("stft"),
        "Upsample": Rule("resize", as_inputs={"scales": 1}, build=_resize),
    }
}
