version: 1
platform: linux
architecture: x86_64
cpus: 2
topology:
  - ['0', '1']
ram: 24102
driver: {version: 575.57.08, cuda: '12.9'}
gpus:
  - {index: 0, name: Simulated GPU, uuid: GPU-000000aa-0000-0000-0000-000000000000, memory: 12288, capability: '8.0'}
  - {index: 1, name: Simulated GPU, uuid: GPU-010000aa-0000-0000-0000-000000000000, memory: 12288, capability: '8.0'}
tensorflow: {version: 2.22.1, cuda: true, tensorrt: false, kernels: [sm_60, sm_70, sm_80, sm_89, sm_90]}
