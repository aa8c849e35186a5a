"""Cuts a failing case down, and writes it out for a reader."""

from dataclasses import replace

from fuzz.forms import yaml_text
from fuzz.judge import first_fault
from fuzz.values import as_list


def _simpler(case):
    if case.form == "yaml" or case.as_lists:
        yield replace(case, form="builder")
        yield replace(case, as_lists=False)
    if case.form == "onnx":
        yield replace(case, form="builder")
    for key, entry in case.spec.items():
        if key != "ranges":
            yield replace(case, spec={k: x for k, x in case.spec.items() if k != key}).ending_at(case.result)
        if isinstance(entry, list) and len(entry) > 1:
            yield from (replace(case, spec=case.spec | {key: [part]}) for part in entry)
    for name in list(case.nodes)[:-1]:
        yield case.ending_at(name)
        source = case.nodes[name].inputs[0]
        before = case.inputs.get(source) or case.nodes.get(source)
        if before and (before.dtype, before.scale) == (case.nodes[name].dtype, case.nodes[name].scale):
            nodes = {
                key: replace(node, inputs=tuple(source if x == name else x for x in node.inputs))
                for key, node in case.nodes.items()
            }
            yield replace(case, nodes=nodes).ending_at(case.result)


def shrunk(case, fault):
    """A smaller case with a fault of the same kind, and that fault."""
    if fault.trial:
        case = replace(case, trials=(fault.trial,))
    for simpler in _simpler(case):
        if reproduction(simpler, fault) != reproduction(case, fault):
            again = first_fault(simpler)
            if again and again.kind == fault.kind:
                return shrunk(simpler, again)
    return case, fault


def reproduction(case, fault):
    """A graph file, with the fault and the inputs in comments."""
    notes = [f"{fault.kind}: {' '.join(fault.message.split())[:300]}"]
    notes.append(f"written as {case.form}, with {'lists' if case.as_lists else 'arrays'}")
    if fault.trial:
        notes.append(f"inputs: { {name: as_list(x) for name, x in fault.trial.items()} }")
    return "".join(f"# {note}\n" for note in notes) + yaml_text(case)
