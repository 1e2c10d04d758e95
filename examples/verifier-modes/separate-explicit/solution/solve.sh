#!/bin/bash
set -e
echo tide > word.txt
echo keel > /logs/artifacts/note.txt
echo private > scratch.txt
setsid sleep 600 >/dev/null 2>&1 &
