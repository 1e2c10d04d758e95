"""The `harbor` package, our reference. It needs a newer Python than we do, so it runs as a subprocess."""

import json
import os
import subprocess
from pathlib import Path

BIN = Path(__file__).parents[2] / ".venv-harbor" / "bin"
PYTHON = BIN / "python"
ENV = os.environ | {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}


def ask_harbor(script, given=None):
    """Runs a script that reads JSON from standard input and prints JSON."""
    done = subprocess.run([PYTHON, "-c", script], input=json.dumps(given), env=ENV, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
