#!/bin/bash
# The first check that fails ends the script, and leaves the reward at 0.
echo 0 > /logs/verifier/reward.txt
set -ex

# The artifact crosses over, and the settings are the agent's.
[ "$(cat /app/word.txt)" = tide ]
[ "$SETTING" = reused ]
[ "$PWD" = /app ]

# The image is not the agent's, and it bundles the tests, so tests/ was not uploaded.
[ ! -e /etc/watchword ]
[ ! -e /tests/Dockerfile ]
[ ! -e /app/scratch.txt ]

echo 1 > /logs/verifier/reward.txt
