#!/bin/bash
# The first check that fails ends the script, and leaves the reward at 0.
echo 0 > /logs/verifier/reward.txt
set -ex

# Only the declared file crosses over.
[ "$(cat word.txt)" = tide ]
[ ! -e scratch.txt ]
touch from-verifier

echo 1 > /logs/verifier/reward.txt
