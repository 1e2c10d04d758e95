#!/bin/bash
# The first check that fails ends the script, and leaves the reward at 0.
echo 0 > /logs/verifier/reward.txt
set -ex

# The task's tests/ lies under the step's own.
[ "$(cat word.txt)" = "$(cat /tests/expected.txt)" ]
[ ! -e given.txt ]
touch /tests/left-over /logs/verifier/left-over

echo 1 > /logs/verifier/reward.txt
