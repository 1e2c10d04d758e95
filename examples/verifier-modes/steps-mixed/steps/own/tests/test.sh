#!/bin/bash
# The first check that fails ends the script, and leaves the reward at 0.
echo 0 > /logs/verifier/reward.txt
set -ex

# The step's own settings and image, with the declared file as it is now.
[ "$GRADED_BY" = step ]
[ "$IMAGE" = own ]
[ "$(tr -d '\n' < /app/word.txt)" = tidemark ]

# Settings are not merged with the task's, and undeclared files stay behind.
[ -z "$TASK_ONLY" ]
[ ! -e /app/second.txt ]

echo 1 > /logs/verifier/reward.txt
