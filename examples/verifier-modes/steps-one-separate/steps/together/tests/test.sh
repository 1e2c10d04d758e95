#!/bin/bash
# The first check that fails ends the script, and leaves the reward at 0.
echo 0 > /logs/verifier/reward.txt
set -ex

# This is the agent's container, with the undeclared files of both steps.
[ "$(cat scratch.txt)" = mark ]
[ "$(cat second.txt)" = mark ]

# The separate verifier left nothing in it.
[ ! -e from-verifier ]

echo 1 > /logs/verifier/reward.txt
