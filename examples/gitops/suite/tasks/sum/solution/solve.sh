#!/bin/bash
echo $((100 * 101 / 2)) > /tmp/sum.txt
