FROM python:3.12-slim
RUN pip install --no-cache-dir --no-compile dbt-core==1.10.* dbt-duckdb==1.9.*
ENV DO_NOT_TRACK=1
COPY data /data
WORKDIR /app
