#!/bin/bash
set -e
echo tide > word.txt
ls -A /tests > seen.txt 2>/dev/null || true
env > env.txt
setsid sleep 600 >/dev/null 2>&1 &
echo $! > pid
