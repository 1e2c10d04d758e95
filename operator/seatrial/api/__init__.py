"""The custom resources, as pydantic models. Nothing here talks to a cluster."""
