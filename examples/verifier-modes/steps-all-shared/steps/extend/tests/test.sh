#!/bin/bash
# The first check that fails ends the script, and leaves the reward at 0.
echo 0 > /logs/verifier/reward.txt
set -ex

# The first step's work is still here, and this step's workdir/ has arrived.
[ "$(tr -d '\n' < word.txt)" = tidemark ]

# Nothing of the first verification was there for the agent, or is here now.
[ "$(wc -c < seen.txt)" = 0 ]
[ ! -e /tests/left-over ]
[ ! -e /logs/verifier/left-over ]

echo 1 > /logs/verifier/reward.txt
