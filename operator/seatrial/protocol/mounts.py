"""Where things are in our pods."""

ORDER_VARIABLE = "SEATRIAL_ORDER"
BUSYBOX = "/usr/bin/busybox"

# In the runner.
TASK = "/store/task"
TRIAL = "/store/trial"
RECORDED_TRIAL = "/store/recorded"
AGENT_INSTALL = "/store/agent"
# CONTROL_ROOT/N is writable here, and is SHIM in the Nth service's container, read-only.
CONTROL_ROOT = "/control"
# VOLUME_ROOT/N is the Nth named volume of a compose file, in order of name.
VOLUME_ROOT = "/volumes"

# In task containers.
SHIM = "/.seatrial"
# One volume, in main and in the runner, so that logs outlive a container that the agent ends.
LOGS = "/logs"
# The files of an agent that comes from its own image.
AGENT_FILES = "/opt/agent"

# In the prepare, build and store pods.
STORE = "/store"
