FROM debian:bookworm-slim
ENV IMAGE=own
COPY test.sh /tests/test.sh
