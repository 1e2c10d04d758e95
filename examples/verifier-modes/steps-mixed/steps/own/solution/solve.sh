#!/bin/bash
set -e
cat second.txt >> word.txt
