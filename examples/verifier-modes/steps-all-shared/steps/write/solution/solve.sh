#!/bin/bash
set -e
echo tide > word.txt
