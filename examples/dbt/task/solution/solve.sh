#!/bin/bash
cp -r /solution/project/. /app
