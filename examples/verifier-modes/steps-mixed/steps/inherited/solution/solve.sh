#!/bin/bash
set -e
echo tide > word.txt
echo mark > scratch.txt
