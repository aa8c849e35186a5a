"""The classic round-off formulas of FPBench, as f32 graphs with exact inputs and stored constants."""

import ast
import operator

import numpy as np

import opplanner as op
from opplanner import ops

_SIGNS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_DOPPLER = "(-(331.4+0.6*t)*v)/((331.4+0.6*t+u)*(331.4+0.6*t+u))"
_TURBINE = {"v": (-4.5, -0.3), "w": (0.4, 0.9), "r": (3.8, 7.8)}
_Q = "((3*a*a+2*b-a)/(a*a+1))"
_JET = f"a+((2*a*{_Q}*({_Q}-3)+a*a*(4*{_Q}-6))*(a*a+1)+3*a*a*{_Q}+a*a*a+a+3*((3*a*a-2*b-a)/(a*a+1)))"


def _each(names, lo, hi):
    return dict.fromkeys(names, (lo, hi))


FORMULAS = {
    "doppler1": (_DOPPLER, {"u": (-100, 100), "v": (20, 20000), "t": (-30, 50)}),
    "doppler2": (_DOPPLER, {"u": (-125, 125), "v": (15, 25000), "t": (-40, 60)}),
    "doppler3": (_DOPPLER, {"u": (-30, 120), "v": (320, 20300), "t": (-50, 30)}),
    "rigidBody1": ("-a*b-2*b*c-a-c", _each("abc", -15, 15)),
    "rigidBody2": ("2*a*b*c+3*c*c-b*a*b*c+3*c*c-b", _each("abc", -15, 15)),
    "turbine1": ("3+2/(r*r)-0.125*(3-2*v)*(w*w*r*r)/(1-v)-4.5", _TURBINE),
    "turbine2": ("6*v-0.5*v*(w*w*r*r)/(1-v)-2.5", _TURBINE),
    "turbine3": ("3-2/(r*r)-0.125*(1+2*v)*(w*w*r*r)/(1-v)-0.5", _TURBINE),
    "verhulst": ("4*x/(1+x/1.11)", {"x": (0.1, 0.3)}),
    "predatorPrey": ("4*x*x/(1+(x/1.11)*(x/1.11))", {"x": (0.1, 0.3)}),
    "carbonGas": (
        "(3.5e7+0.401*(1000/v)*(1000/v))*(v-1000*42.7e-6)-1.3806503e-23*1000*300",
        {"v": (0.1, 0.5)},
    ),
    "sine": ("x-x*x*x/6+x*x*x*x*x/120-x*x*x*x*x*x*x/5040", {"x": (-1.57079632679, 1.57079632679)}),
    "sineOrder3": ("0.954929658551372*x-0.12900613773279798*(x*x*x)", {"x": (-2, 2)}),
    "sqroot": ("1+0.5*x-0.125*x*x+0.0625*x*x*x-0.0390625*x*x*x*x", {"x": (0, 1)}),
    "kepler0": ("b*e+c*f-b*c-e*f+a*(-a+b+c-d+e+f)", _each("abcdef", 4, 6.36)),
    "kepler1": ("a*d*(-a+b+c-d)+b*(a-b+c+d)+c*(a+b-c+d)-b*c*d-a*c-a*b-d", _each("abcd", 4, 6.36)),
    "kepler2": (
        "a*d*(-a+b+c-d+e+f)+b*e*(a-b+c+d-e+f)+c*f*(a+b-c+d+e-f)-b*c*d-a*c*e-a*b*f-d*e*f",
        _each("abcdef", 4, 6.36),
    ),
    "himmilbeau": ("(a*a+b-11)*(a*a+b-11)+(a+b*b-7)*(a+b*b-7)", _each("ab", -5, 5)),
    "jetEngine": (_JET, {"a": (-5, 5), "b": (-20, 5)}),
    "bspline0": ("(1-u)*(1-u)*(1-u)/6", {"u": (0, 1)}),
    "bspline1": ("(3*u*u*u-6*u*u+4)/6", {"u": (0, 1)}),
    "bspline2": ("(-3*u*u*u+3*u*u+3*u+1)/6", {"u": (0, 1)}),
    "bspline3": ("-(u*u*u)/6", {"u": (0, 1)}),
    "t_div_t1": ("t/(t+1)", {"t": (0, 999)}),
    "x_by_xy": ("x/(x+y)", _each("xy", 1, 4)),
    "sum": ("(a+b-c)+(b+c-a)+(c+a-b)", _each("abc", 1, 2)),
    "sum8": ("a+b+c+d+e+f+g+h", _each("abcdefgh", 1, 2)),
    "nonlin2": ("(x*y-1)/((x*y)*(x*y)-1)", _each("xy", 1.001, 2)),
    "nonlin3": ("(x-1)/(x*x-1)", {"x": (1.00001, 2)}),
    "determinant": ("(a*e*i+b*f*g+c*d*h)-(c*e*g+b*d*i+a*f*h)", _each("abcdefghi", -10, 10)),
    "hypot": ("sqrt(x*x+y*y)", _each("xy", 1, 100)),
    "sqrt_add": ("1/(sqrt(x+1)+sqrt(x))", {"x": (1, 1000)}),
    "i4": ("sqrt(x+y*y)", {"x": (0.1, 10), "y": (-5, 5)}),
}


def evaluate(formula, names, number, root, apply=lambda sign, a, b: _SIGNS[sign](a, b)):
    def visit(tree):
        match tree:
            case ast.Name(name):
                return names[name]
            case ast.Constant(value):
                return number(np.float32(value))
            case ast.UnaryOp(_, operand):
                return -visit(operand)
            case ast.Call(_, [operand]):
                return root(visit(operand))
        return apply(type(tree.op), visit(tree.left), visit(tree.right))

    return visit(ast.parse(formula, mode="eval").body)


def graph_of(formula, ranges):
    graph = op.Graph("formula")
    names = {name: graph.input(name, "f32", [1], range=ends) for name, ends in ranges.items()}
    count = iter(range(10**6))
    graph.output("out", evaluate(formula, names, lambda x: graph.constant(f"c{next(count)}", x), ops.sqrt))
    return graph


def worst_seen(formula, ranges, count):
    """On seeded inputs that favour the ends of each range."""
    rng = np.random.default_rng(0)
    inputs = {
        name: np.float32(lo + (hi - lo) * rng.beta(0.2, 0.2, count)) for name, (lo, hi) in ranges.items()
    }
    single, double = (
        evaluate(formula, {name: x.astype(dtype) for name, x in inputs.items()}, dtype, np.sqrt)
        for dtype in (np.float32, np.float64)
    )
    return float(np.abs(single - double).max())
