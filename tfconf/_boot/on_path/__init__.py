"""This folder goes on a job's PYTHONPATH, so it holds nothing but the sitecustomize that each Python then runs."""
