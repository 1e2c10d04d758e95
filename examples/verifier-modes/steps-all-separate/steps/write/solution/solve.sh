#!/bin/bash
set -e
echo tide > word.txt
echo one > first.txt
echo mark > scratch.txt
