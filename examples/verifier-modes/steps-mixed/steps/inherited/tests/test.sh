#!/bin/bash
# The first check that fails ends the script, and leaves the reward at 0.
echo 0 > /logs/verifier/reward.txt
set -ex

# The task's verifier environment, with the declared file only.
[ "$GRADED_BY" = task ]
[ "$(cat /app/word.txt)" = tide ]
[ ! -e /app/scratch.txt ]

echo 1 > /logs/verifier/reward.txt
