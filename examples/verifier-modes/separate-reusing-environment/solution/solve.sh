#!/bin/bash
set -e
cp /etc/watchword word.txt
cp /etc/watchword scratch.txt
