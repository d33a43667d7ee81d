extends: pool
threads: {lite: auto}
runtime: {strict: true, fast_import: true}
