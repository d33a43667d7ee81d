extends: gpu-dev
threads: {intra_op: 2}
gpus: {visible: rank}
memory: {limit: 25%}
env: {API_TOKEN: not-a-real-token, STAGE: test}
