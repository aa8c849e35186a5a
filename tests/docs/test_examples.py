import re
import subprocess
import sys

import pytest
from testkit.files import EXAMPLES


@pytest.mark.models
def test_a_language_model_is_proved_and_gives_the_tokens_of_its_peer():
    command = [sys.executable, EXAMPLES / "generate.py", "Once upon a time", "--layers", "2", "--tokens", "6"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert re.search(r"proved: (\d+) of \1 obligations", done.stdout)
    assert "the same tokens as ONNX Runtime: True" in done.stdout
