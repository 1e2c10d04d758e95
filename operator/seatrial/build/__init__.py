"""The build pod. One container runs the Dockerfile, and the other holds the credentials."""
