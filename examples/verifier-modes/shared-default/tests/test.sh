#!/bin/bash
# The first check that fails ends the script, and leaves the reward at 0.
echo 0 > /logs/verifier/reward.txt
set -ex

# Everything that the agent left is here, declared or not.
[ "$(cat word.txt)" = tide ]
kill -0 "$(cat pid)"
[ "$FOR_TESTS" = yes ]

# The agent saw neither the tests nor their variables.
[ "$(wc -c < seen.txt)" = 0 ]
[ "$(grep -c FOR_TESTS env.txt)" = 0 ]

echo 1 > /logs/verifier/reward.txt
