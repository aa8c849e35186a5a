"""The kernels of a `Loop`: pointwise work, gathers, reductions and scans."""
