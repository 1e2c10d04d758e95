"""Model providers: where a model's calls go, and what they cost."""
