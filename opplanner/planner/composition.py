"""A planned graph as networkx: each node with its contract and the obligations that it answers for."""

import networkx as nx

from opplanner.graph.names import Names
from opplanner.graph.node_graph import NodeGraph
from opplanner.planner.obligations import Assessment


def composition(graph: NodeGraph, assessment: Assessment) -> "nx.DiGraph[str]":
    """A new graph, with the inputs and the nodes that an output or an obligation needs."""
    flow = graph.dataflow
    planned = {*assessment.program.nodes, *(obligation.node for obligation in assessment.obligations)}
    results = (value for name in planned & flow.nodes.keys() for value in flow.nodes[name].outputs)
    nodes = flow.needed_for([*graph.outputs.values(), *results])
    operators = {node.operator.name: node.operator for node in nodes}
    contracts = {name: operator.contract.model_dump() for name, operator in operators.items()}
    # ONNX names nodes and values apart, so a node may have an input's name.
    fresh = Names([*graph.nodes, *graph.inputs]).fresh
    inputs = {name: fresh(name) if name in graph.nodes else name for name in graph.inputs}

    composed: nx.DiGraph[str] = nx.DiGraph(name=graph.name, obligations=[])
    composed.add_nodes_from((name, {"obligations": []}) for name in inputs.values())
    for node in nodes:
        operator = node.operator.name
        composed.add_node(node.name, operator=operator, contract=contracts[operator], obligations=[])
        composed.add_edges_from((inputs[value], node.name) for value in node.inputs if value in inputs)
        composed.add_edges_from(flow.digraph.in_edges(node.name))
    for obligation in assessment.obligations:
        owner = obligation.node
        while owner and owner not in composed:  # the steps of a backward pass are called NODE/STEP
            owner = owner.rpartition("/")[0]
        (composed.nodes[owner] if owner else composed.graph)["obligations"].append(obligation)
    return composed
