# Replace the bucket "lab-data" and the secret "lab-s3" with your own.
name: alignment
command: [./align.sh]
files: [align.sh]
array: 3 # One task for each of reads/0.fq, reads/1.fq and reads/2.fq.
retries: 1
cpus: 1
memory: 1G
mounts:
  - s3://lab-data/reference:/reference:secret=lab-s3
inputs:
  - s3://lab-data/reads/{index}.fq:/work/reads.fq:secret=lab-s3
outputs:
  - s3://lab-data/aligned/{index}/:/work/out:secret=lab-s3
