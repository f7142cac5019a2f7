"""Writes a random genome, its bwa index and three samples of reads, to try the job without real data."""

import random
import subprocess
import sys
from pathlib import Path

SAMPLES = 3
READS = 20_000
READ_LENGTH = 100

if len(sys.argv) != 2:
    sys.exit("usage: make_data.py DIRECTORY")
root = Path(sys.argv[1])
(root / "reference").mkdir(parents=True, exist_ok=True)
(root / "reads").mkdir(exist_ok=True)

random.seed(7)
genome = "".join(random.choices("ACGT", k=200_000))
fasta = root / "reference" / "genome.fa"
fasta.write_text(f">chr1\n{genome}\n")
subprocess.run(["bwa", "index", fasta], check=True)

for sample in range(SAMPLES):
    with open(root / "reads" / f"{sample}.fq", "w") as fastq:
        for number in range(READS):
            start = random.randrange(len(genome) - READ_LENGTH)
            bases = genome[start : start + READ_LENGTH]
            fastq.write(f"@read{number}\n{bases}\n+\n{'I' * READ_LENGTH}\n")
