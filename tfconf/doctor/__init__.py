"""Why this machine will or will not run a profile. Whatever could crash is asked in a child."""
