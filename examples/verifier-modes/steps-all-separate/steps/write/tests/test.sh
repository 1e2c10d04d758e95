#!/bin/bash
# The first check that fails ends the script, and leaves the reward at 0.
echo 0 > /logs/verifier/reward.txt
set -ex

# The task's artifacts and this step's cross over, and nothing else does.
[ "$(cat word.txt)" = tide ]
[ "$(cat first.txt)" = one ]
[ ! -e scratch.txt ]
echo verifier >> word.txt
touch from-verifier

echo 1 > /logs/verifier/reward.txt
