#!/bin/bash
if dbt build --project-dir /app --profiles-dir /tests --target-path /tmp/target --log-path /tmp/logs &&
  python3 /tests/checks.py; then
  reward=$(python3 /tests/judge.py)
else
  echo "A fixed check failed, so the reward is 0."
  reward=0
fi
# dbt has just run the agent's SQL, which can write files.
rm -rf /logs/verifier/reward.json /logs/verifier/reward.txt
echo "$reward" >/logs/verifier/reward.txt
