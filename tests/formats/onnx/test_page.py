from testkit.onnx_listing import PAGE, current_page


def test_the_table_of_operators_is_current():
    assert PAGE.read_text("utf-8") == current_page(), "Run: python tests/testkit/onnx_listing.py"
