#!/bin/bash
set -e
cat scratch.txt >> word.txt
