#!/bin/bash
found=$(cat /app/hello.txt)
if [ "$found" = 'Hello, world!' ]; then
  echo 1 > /logs/verifier/reward.txt
else
  echo "/app/hello.txt should hold 'Hello, world!', but holds '$found'"
  echo 0 > /logs/verifier/reward.txt
fi
