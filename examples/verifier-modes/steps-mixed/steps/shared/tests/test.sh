#!/bin/bash
# The first check that fails ends the script, and leaves the reward at 0.
echo 0 > /logs/verifier/reward.txt
set -ex

# The agent's container, with no setting of any verifier environment.
[ "$(cat /app/second.txt)" = mark ]
[ -z "$GRADED_BY" ]

echo 1 > /logs/verifier/reward.txt
