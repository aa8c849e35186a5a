import shutil
import subprocess
import sys

import pytest
from support.files import EXAMPLES


@pytest.mark.models
def test_minilm_with_its_head_is_proved_and_finds_the_paraphrase(tmp_path):
    for name in ("sentences.py", "sentences.yaml"):
        shutil.copy(EXAMPLES / name, tmp_path)
    done = subprocess.run([sys.executable, tmp_path / "sentences.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    verdict, *lines = done.stdout.splitlines()
    itself, paraphrase, unrelated = (float(line.split()[0]) for line in lines)
    assert (verdict, itself) == ("verdict: proved", 1)
    assert paraphrase > 0.5 > 0.2 > unrelated
