"""`tfconf capture` writes a profile of what a job sets. `script_watch` and `recorder` run inside that job."""
