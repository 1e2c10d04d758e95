#!/bin/bash
# The first check that fails ends the script, and leaves the reward at 0.
echo 0 > /logs/verifier/reward.txt
set -ex

# The agent kept its files, and the first verifier's change to word.txt did not reach it.
[ "$(tr -d '\n' < word.txt)" = tidemark ]

# The first step's artifact does not cross again, and this is not the first verifier's pod.
[ ! -e first.txt ]
[ ! -e from-verifier ]

echo 1 > /logs/verifier/reward.txt
