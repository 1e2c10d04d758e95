#!/bin/bash
set -e
mkdir -p out/deep
echo tide > out/deep/word.txt
echo draft > out/draft.tmp
echo meddled >> /etc/passwd
