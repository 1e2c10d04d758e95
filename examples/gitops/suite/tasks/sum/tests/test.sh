#!/bin/bash
if [ "$(cat /tmp/sum.txt)" = 5050 ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
