# To serve on NVIDIA GPUs, add `--file deploy/compose.gpu.yaml` after compose.yaml.
services:
  serve:
    image: newkind-serve:gpu
    build:
      args: {GPU: "true"}
    environment: [NEWKIND_DEVICE=cuda]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
