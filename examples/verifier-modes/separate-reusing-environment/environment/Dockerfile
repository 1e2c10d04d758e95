FROM debian:bookworm-slim
RUN echo tide > /etc/watchword
