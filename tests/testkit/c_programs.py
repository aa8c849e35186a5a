"""Builds exported C into one program, runs cases on it, and compares them with a plan's."""

import struct
import subprocess
from dataclasses import dataclass, field

import numpy as np
from testkit.fusion import all_guards, assert_same_bits

import opplanner as op
from opplanner.backends import reference
from opplanner.backends.c import export_program
from opplanner.graph.lowering import size_names
from opplanner.ir import faults_of
from opplanner.runtime.inputs import values_outside
from opplanner.shapes import evaluate_shape

STRICT = "gcc -std=c99 -pedantic -O0 -Wall -Wextra -Werror"
SANITIZED = f"{STRICT} -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
FAST = "gcc -O3 -march=native -Wall -Wextra -Werror"

# Each array has a block of just its size, so that a sanitizer sees one element too many.
_DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static int64_t word(void) { int64_t x; if (fread(&x, 8, 1, stdin) != 1) exit(0); return x; }
int main(void) {
    for (;;) {
        int64_t graph = word(), sizes = word(), inputs = word(), arrays = word(), n[16], bytes[64], i;
        void *x[64], *w = NULL;
        const char *text = "";
        for (i = 0; i < sizes; i++) n[i] = word();
        for (i = 0; i < arrays; i++) {
            x[i] = malloc(bytes[i] = word());
            if (i < inputs && fread(x[i], 1, bytes[i], stdin) != (size_t)bytes[i]) return 2;
        }
        switch (graph) { CASES }
        fwrite(text, 1, strlen(text) + 1, stdout);
        for (i = 0; i < arrays; i++) { if (i >= inputs) fwrite(x[i], 1, bytes[i], stdout); free(x[i]); }
        free(w);
        (void)n;
    }
}
"""


@dataclass
class Trial:
    name: str
    sizes: list
    inputs: list
    outputs: list  # as they must be or, with an error, of the right sizes
    error: str | None  # how its text starts


@dataclass
class Batch:
    folder: object
    trials: list = field(default_factory=list)

    def add_program(self, name, program, cases):
        """With every hazard guarded. `cases` are pairs of sizes and arrays."""
        names = list(cases[0][0])
        export = export_program(
            name, program, names, all_guards(program), set(filter(faults_of, program.vars))
        )
        (self.folder / f"{name}.h").write_text(export.header)
        (self.folder / f"{name}.c").write_text(export.source)
        for sizes, arrays in cases:
            inputs = dict(zip(program.inputs, arrays, strict=True))
            if outside := values_outside(program, inputs):
                checks = [check for check in program.checks if hasattr(check.condition, "prim")]
                failures = [x.error() for x in reference.value_failures(checks, inputs, sizes)] + [outside]
            else:
                replay = reference.replay(program, inputs, sizes)
                failures = [x.error() for x in replay.failures]
            outputs = _blank(program, sizes) if failures else list(replay.outputs.values())
            self.trials.append(Trial(name, list(sizes.values()), arrays, outputs, _start(*failures[:1])))

    def add_graph(self, graph, cases, **spec):
        """Through the public functions. `cases` are inputs by name."""
        name = op.export(graph, self.folder, **spec)[0].stem
        plan = op.plan(graph, backend="reference", **spec)
        runner = plan._runner
        for inputs in cases:
            sizes, error = runner.sizes_of(inputs), None
            arrays = [np.asarray(inputs[key], x.dtype.numpy) for key, x in runner.graph.inputs.items()]
            try:
                outputs = list(plan.run(inputs).values())
            except op.Error as raised:
                outputs, error = _blank(runner.program, sizes), _start(raised)
            self.trials.append(
                Trial(name, [sizes[x] for x in size_names(runner.graph)], arrays, outputs, error)
            )

    def check(self, compiler, emulator=""):
        samples = {trial.name: trial for trial in self.trials}
        cases = "".join(f"case {number}: {_call(x)} break;\n" for number, x in enumerate(samples.values()))
        headers = "".join(f'#include "{name}.h"\n' for name in samples)
        (self.folder / "driver.c").write_text(headers + _DRIVER.replace("CASES", cases))
        sources = ["driver.c", *(f"{name}.c" for name in samples)]
        shell([*compiler.split(), "-o", "driver", *sources, "-lm"], self.folder)
        job = b"".join(_packed(list(samples).index(trial.name), trial) for trial in self.trials)
        answer = shell([*emulator.split(), "./driver"], self.folder, job)
        for trial in self.trials:
            text, _, answer = answer.partition(b"\0")
            got = []
            for want in trial.outputs:
                got.append(np.frombuffer(answer[: want.nbytes], want.dtype).reshape(want.shape))
                answer = answer[want.nbytes :]
            assert text.decode().startswith(trial.error or "no error"), (trial.name, text, trial.error)
            if not trial.error:
                try:
                    assert_same_bits(got, trial.outputs)
                except AssertionError as error:
                    raise AssertionError(f"{trial.name} at {trial.sizes}") from error


def shell(command, folder, given=None):
    done = subprocess.run(command, cwd=folder, input=given, capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()[:4000]
    return done.stdout


def _start(error=None):
    return error and (f"{error.code} at {error.node}: " if error.node else f"{error.code}: ")


def _blank(program, sizes):
    shapes = ((evaluate_shape(var.shape, sizes), var.dtype.numpy) for var in program.outputs.values())
    return [np.zeros(np.maximum(shape, 0).astype(int), dtype) for shape, dtype in shapes]


def _call(trial):
    name, sizes = trial.name, [f"n[{place}]" for place in range(len(trial.sizes))]
    arrays = [f"x[{place}]" for place in range(len(trial.inputs) + len(trial.outputs))]
    workspace = f"w = malloc({name}_workspace({', '.join(sizes)}))"
    return f"text = {name}_error({name}_run({', '.join([*sizes, *arrays, workspace])}));"


def _packed(number, trial):
    words = [
        number,
        len(trial.sizes),
        len(trial.inputs),
        len(trial.inputs) + len(trial.outputs),
        *trial.sizes,
    ]
    parts = [struct.pack("<q", x.nbytes) + x.tobytes() for x in trial.inputs]
    return b"".join(
        [
            struct.pack(f"<{len(words)}q", *words),
            *parts,
            *(struct.pack("<q", x.nbytes) for x in trial.outputs),
        ]
    )
