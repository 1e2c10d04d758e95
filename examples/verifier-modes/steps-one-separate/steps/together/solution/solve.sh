#!/bin/bash
set -e
cp scratch.txt second.txt
