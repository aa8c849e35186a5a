"""Graphs and reports in a notebook: HTML without scripts, whose style reaches nothing around it."""

from opplanner.claims.input_ranges import hull
from opplanner.graph.node_graph import NodeGraph
from opplanner.report.drawing import Box, Diagram
from opplanner.report.html import fill, report_context
from opplanner.report.model import Report
from opplanner.report.wording import interval, tensor_type


def report_html(report: Report) -> str:
    return fill("notebook_report.jinja", **report_context(report))


def graph_html(graph: NodeGraph) -> str:
    producers = graph.dataflow.producers
    inputs = [
        Box(
            name,
            tensor_type(x.dtype, x.shape, x.scale),
            "input",
            tip=interval(hull(x.range)) if x.range else "",
        )
        for name, x in graph.inputs.items()
    ]
    boxes = [
        Box(node.name, node.operator.name, "plain", [producers.get(value, value) for value in node.inputs])
        for node in graph.dataflow.needed_for(producers)
    ]
    outputs = {name: producers.get(value, value) for name, value in graph.outputs.items()}
    diagram = Diagram(inputs + boxes)
    return fill("notebook_graph.jinja", graph=graph, inputs=inputs, outputs=outputs, diagram=diagram)
