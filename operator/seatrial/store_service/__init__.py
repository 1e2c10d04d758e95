"""The programs that work on the store itself: the server in the store pod, and the expiry of a job."""
