"""Runs Harbor's agents unmodified. Only the optional Harbor runner image can import this package's modules."""

import os

# Both are read on import, and both would otherwise call out.
os.environ["HARBOR_TELEMETRY"] = "off"
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
