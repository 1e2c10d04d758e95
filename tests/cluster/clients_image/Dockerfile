# The programs that agents install things with. The base has apt and pip.
FROM python:3.12-slim
RUN apt-get update && apt-get install -y --no-install-recommends curl git && rm -rf /var/lib/apt/lists/*
