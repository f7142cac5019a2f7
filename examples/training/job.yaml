name: training
command: [python3, train.py, --epochs, "30"]
files: [train.py]
memory: 512M
checkpoint_every: 1m
