#!/bin/bash
# The first check that fails ends the script, and leaves the reward at 0.
echo 0 > /logs/verifier/reward.txt
set -ex

# The declared artifact and /logs/artifacts cross over.
[ "$(cat /app/word.txt)" = tide ]
[ "$(cat /logs/artifacts/note.txt)" = keel ]

# Other files, processes and the agent's variables do not.
[ ! -e /app/scratch.txt ]
[ ! -e /solution ]
[ "$(cat /proc/[0-9]*/cmdline | tr '\0' ' ' | grep -c 'sleep 6[0]0')" = 0 ]
[ "$SIDE" = verifier ]

echo 1 > /logs/verifier/reward.txt
