#!/bin/bash
# Aligns one sample. Afloat has fetched reads.fq, and uploads out/ when this exits.
set -euo pipefail

mkdir out
bwa mem /reference/genome.fa reads.fq | samtools sort -m 256M -o out/sorted.bam
samtools index out/sorted.bam
echo "sample $AFLOAT_INDEX: $(samtools view -c -F 4 out/sorted.bam) reads mapped"
