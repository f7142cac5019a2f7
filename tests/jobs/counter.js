#!/usr/bin/env node
// Timers, a worker thread and a child process, each of which keeps part of a running result.
const { spawn } = require("node:child_process");
const { createHash, randomBytes } = require("node:crypto");
const { once } = require("node:events");
const { appendFile, readFile } = require("node:fs/promises");
const { createInterface } = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");
const { Worker, isMainThread, parentPort } = require("node:worker_threads");

async function main() {
  const token = randomBytes(8).toString("hex");
  const worker = new Worker(__filename);
  const summer = "sum=0; while read -r n; do sum=$((sum + n)); echo $sum; done";
  const child = spawn("sh", ["-c", summer], { stdio: ["pipe", "pipe", "inherit"] });
  const sums = createInterface({ input: child.stdout });

  console.log(`token ${token}`);
  for (let step = 0; step < 50; step++) {
    worker.postMessage(step);
    child.stdin.write(`${step}\n`);
    const [[chain], [sum]] = await Promise.all([once(worker, "message"), once(sums, "line")]);
    await appendFile("chain.txt", chain);
    console.log(`step ${step} ${chain} ${sum}`);
    await sleep(100);
  }
  child.stdin.end();
  const [code] = await once(child, "exit");
  await worker.terminate();
  console.log(`child ${code}`);
  console.log(`digest ${createHash("sha256").update(await readFile("chain.txt")).digest("hex")}`);
  console.log(`token ${token}`);
}

if (isMainThread) {
  main();
} else {
  const hash = createHash("sha256");
  parentPort.on("message", (step) => {
    hash.update(Array.from({ length: 20000 }, (_, i) => i * step).join());
    parentPort.postMessage(hash.copy().digest("hex").slice(0, 8));
  });
}
