"""`ai.onnx.ml`, against values worked out from its specification and trees walked in plain Python."""

import operator

import numpy as np
import onnx.parser
import pytest
from onnx import helper
from testkit.onnx_models import graph_from, outputs, refusal

import opplanner as op

NAN = float("nan")
ROWS = np.float32([[1, -3], [0, 0], [4, 3]])
TESTS = {
    "LEQ": operator.le,
    "LT": operator.lt,
    "GTE": operator.ge,
    "GT": operator.gt,
    "EQ": operator.eq,
    "NEQ": operator.ne,
}


def model_of(nodes, results="float[] y", x="float[n, 2] x"):
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>'
    return onnx.parser.parse_model(
        f"{header} g ({x}) => ({results}) {{ {nodes.replace('ml.', 'ai.onnx.ml.')} }}"
    )


@pytest.mark.parametrize(
    ("node", "wanted"),
    [
        ("ml.Scaler<offset=[1.0, 2.0], scale=[0.5]>(x)", [[0, -2.5], [-0.5, -1], [1.5, 0.5]]),
        ('ml.Normalizer<norm="L1">(x)', [[0.25, -0.75], [0, 0], [4 / 7, 3 / 7]]),
        ('ml.Normalizer<norm="L2">(x)', [[0.1**0.5, -(0.9**0.5)], [0, 0], [0.8, 0.6]]),
        ('ml.Normalizer<norm="MAX">(x)', [[1, -3], [0, 0], [1, 0.75]]),
        ("ml.Binarizer<threshold=1.0>(x)", [[0, 0], [0, 0], [1, 1]]),
        ("ml.Imputer<imputed_value_floats=[7.0, 8.0]>(x)", [[1, -3], [7, 8], [4, 3]]),
        ("ml.LinearRegressor<coefficients=[2.0, 1.0], intercepts=[0.5]>(x)", [[-0.5], [0.5], [11.5]]),
        (
            "ml.LabelEncoder<keys_floats=[0.0, 4.0, 0.0], values_int64s=[5, 6, 7]>(x)",
            [[-1, -1], [7, 7], [6, -1]],
        ),
        ("ml.OneHotEncoder<cats_int64s=[0, 3]>(x)", [[[0, 0], [0, 0]], [[1, 0], [1, 0]], [[0, 0], [0, 1]]]),
        ("ml.FeatureVectorizer<inputdimensions=[1, 3]>(x, x)", [[1, 1, -3, 0], [0, 0, 0, 0], [4, 4, 3, 0]]),
    ],
)
def test_preprocessing(node, wanted):
    y = outputs(model_of(f"y = {node}"), x=ROWS)["y"]
    assert y.shape == np.shape(wanted)
    assert np.allclose(y, wanted)


def test_whole_numbers_are_encoded_too():
    model = model_of(
        "k = Cast<to=7>(x)  y = ml.LabelEncoder<keys_int64s=[4, 0], values_floats=[2.5, 7.0]>(k)"
    )
    assert outputs(model, x=ROWS)["y"].tolist() == [[0, 0], [7, 7], [2.5, 0]]


def test_an_unknown_category_stops_the_run_where_the_encoder_asks_for_that():
    model = model_of("y = ml.OneHotEncoder<cats_int64s=[0, 3], zeros=0>(x)")
    assert outputs(model, x=np.float32([[3, 0]]))["y"].tolist() == [[[0, 1], [1, 0]]]
    assert refusal(model, x=ROWS).code == "index-out-of-range"


def classifier(labels):
    scores = f'ml.LinearClassifier<coefficients=[1.0, 0.0, 0.0, 2.0], {labels}, post_transform="SOFTMAX">(x)'
    return model_of(
        f"label, p = {scores}  y = ml.ZipMap<classlabels_int64s=[7, 9]>(p)", "int64[] label, float[] y"
    )


def test_a_classifier_gives_labels_and_the_tensor_behind_its_zip_map():
    got = outputs(classifier("classlabels_ints=[7, 9]"), x=ROWS)
    weights = np.exp(ROWS * [1.0, 2.0])
    assert got["label"].tolist() == [7, 7, 9]
    assert np.allclose(got["y"], weights / weights.sum(1, keepdims=True))


def test_labels_that_are_strings_can_be_left_out(tmp_path):
    onnx.save(model := classifier('classlabels_strings=["a", "b"]'), path := tmp_path / "model.onnx")
    assert "--only" in refusal(model, x=ROWS).fix
    assert op.check(op.load(path, only="y"), ranges={"x": (-9, 9)}).verdict == "proved"


def random_trees(rng, count, depth):
    """Rows of tree, id, mode, feature, split, the two children, and where a missing value goes."""
    rows = []
    for tree in range(count):
        ids = rng.permutation(2 ** (depth + 1)).tolist()
        for place in range(1, len(ids)):
            mode = str(rng.choice([*TESTS])) if place < 2**depth else "LEAF"
            children = (0, 0) if mode == "LEAF" else ids[2 * place : 2 * place + 2]
            rows.append(
                (
                    tree,
                    ids[place],
                    mode,
                    int(rng.integers(2)),
                    float(rng.integers(3)),
                    *children,
                    int(rng.integers(2)),
                )
            )
    return rows


def ensemble_of(rows, weights, kind="Regressor", **attributes):
    names = [
        "treeids",
        "nodeids",
        "modes",
        "featureids",
        "values",
        "truenodeids",
        "falsenodeids",
        "missing_value_tracks_true",
    ]
    attributes |= {
        f"nodes_{name}": list(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)
    }
    attributes["nodes_modes"] = [
        mode if mode == "LEAF" else f"BRANCH_{mode}" for mode in attributes["nodes_modes"]
    ]
    votes = zip(*((*leaf, 0, weight) for leaf, weight in weights.items()), strict=True)
    role = "target" if kind == "Regressor" else "class"
    attributes |= {
        f"{role}_{name}": list(x)
        for name, x in zip(("treeids", "nodeids", "ids", "weights"), votes, strict=True)
    }
    results = "y" if kind == "Regressor" else "label, y"
    model = model_of(
        f"{results} = ml.TreeEnsemble{kind}(x)", ", ".join(f"float[] {x}" for x in results.split(", "))
    )
    model.graph.node[0].attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
    return model


def votes_for(row, rows, weights):
    nodes = {entry[:2]: entry[2:] for entry in rows}
    for tree, node in {entry[0]: entry[1] for entry in reversed(rows)}.items():
        while (tree, node) not in weights:
            mode, feature, split, yes, no, missing = nodes[tree, node]
            node = yes if (missing if np.isnan(row[feature]) else TESTS[mode](row[feature], split)) else no
        yield weights[tree, node]


@pytest.mark.parametrize(
    ("aggregate", "combine"), [("SUM", sum), ("AVERAGE", np.mean), ("MIN", min), ("MAX", max)]
)
def test_trees_with_every_kind_of_test(aggregate, combine):
    rng = np.random.default_rng(len(combine.__name__))
    rows = random_trees(rng, 5, 4)
    weights = {row[:2]: float(rng.integers(-99, 99)) for row in rows if row[2] == "LEAF"}
    model = ensemble_of(rows, weights, n_targets=1, aggregate_function=aggregate, base_values=[0.5])
    values = [NAN, -0.0, 0.5, 1, np.nextafter(np.float32(1), np.float32(0)), 2, 3]
    x = np.float32([[a, b] for a in values for b in values])
    y = op.plan(graph_from(model), backend="reference", checked=False).run({"x": x})["y"]
    assert np.allclose(y[:, 0], [combine([*votes_for(row, rows, weights)]) + 0.5 for row in x])


STUMPS = [
    row
    for tree in (0, 1)
    for row in ((tree, 0, "LEQ", tree, 0.0, 1, 2, 0), *((tree, n, "LEAF", 0, 0.0, 0, 0, 0) for n in (1, 2)))
]


def test_the_range_is_the_sum_of_each_tree_s_extremes():
    graph = graph_from(
        ensemble_of(STUMPS, {(0, 1): -8.0, (0, 2): 8.0, (1, 1): 1.0, (1, 2): 2.0}, n_targets=1)
    )
    verdicts = [op.check(graph, require=[claim]).verdict for claim in ("-7 <= y <= 10", "y <= 9.9")]
    assert verdicts == ["proved", "refuted"]


@pytest.mark.parametrize(
    ("low", "transform", "second"), [(0.0, "NONE", [0, 0.75]), (-1.0, "LOGISTIC", [0.1192029, 0.6791787])]
)
def test_two_classes_with_one_score(low, transform, second):
    weights = {(0, 1): low, (0, 2): 0.5, (1, 1): low, (1, 2): 0.25}
    model = ensemble_of(STUMPS, weights, "Classifier", classlabels_int64s=[3, 5], post_transform=transform)
    got = outputs(model, x=ROWS[1:])
    assert got["label"].tolist() == [3, 5]
    assert np.allclose(got["y"], [[1 - p, p] for p in second])


@pytest.mark.parametrize(
    ("child", "code"), [(9, "bad-attribute"), (-1, "bad-attribute"), (0, "limit-exceeded")]
)
def test_a_broken_tree_is_refused(child, code):
    rows = [(0, 0, "LEQ", 0, 0.0, 1, child, 0), *STUMPS[1:]]
    assert refusal(ensemble_of(rows, {(0, 1): 1.0}, n_targets=1), x=ROWS).code == code
