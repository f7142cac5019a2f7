name: mpi
nodes: 2
memory: 512M
files: [pi.c]
hooks:
  # Each rank compiles its own copy. No rank starts until all have finished their prologs.
  prolog: mpicc -O2 -o pi pi.c
command: afloat-lead mpirun --map-by node -n "$AFLOAT_NODES" ./pi
