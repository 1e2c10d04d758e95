FROM debian:bookworm-slim
COPY test.sh /tests/test.sh
