#!/bin/bash
# The first check that fails ends the script, and leaves the reward at 0.
echo 0 > /logs/verifier/reward.txt
set -ex

# A declared directory crosses over whole.
[ "$(cat /app/out/deep/word.txt)" = tide ]

# What it excludes does not, and nor do changes to the image or the settings of [environment].
[ ! -e /app/out/draft.tmp ]
[ "$(grep -c meddled /etc/passwd)" = 0 ]
[ -z "$FOR_AGENT" ]

echo 1 > /logs/verifier/reward.txt
