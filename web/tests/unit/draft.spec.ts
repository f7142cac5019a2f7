import { expect, test } from "@playwright/test";
import { EMPTY_DRAFT } from "../../src/pages/submit/draft";
import { shellCommand } from "../../src/pages/submit/shellCommand";
import { specOf } from "../../src/pages/submit/spec";

test("an image without its entry point, and transfers, read the same in the spec and the command", () => {
  const [input, output] = ["s3://b/in/:/in", "s3://b/{index}:/out"];
  const draft = { ...EMPTY_DRAFT, image: "tool", entrypoint: "''", inputs: `${input}\n`, outputs: ` ${output}` };
  expect(specOf(draft)).toMatchObject({ entrypoint: "", command: [], inputs: [input], outputs: [output] });
  expect(shellCommand(draft).replaceAll(" \\\n ", "")).toBe(
    `afloat submit --image tool --entrypoint '' --input ${input} --output '${output}'`,
  );
});

test("options for an entry point do not go through a shell", () => {
  expect(specOf({ ...EMPTY_DRAFT, image: "tool", command: "--port=80 -v" }).command).toEqual(["--port=80", "-v"]);
});

test("a GPU model alone means one GPU, as it does in the command", () => {
  const draft = { ...EMPTY_DRAFT, command: "true", gpu_model: "A100", cooperative: "SIGUSR1", save_timeout: "2m" };
  expect(specOf(draft)).toMatchObject({ gpus: 1, gpu_model: "A100", cooperative: "SIGUSR1", save_timeout: "2m" });
  expect(specOf({ ...draft, gpus: "4" })).toMatchObject({ gpus: "4" });
  expect(shellCommand(draft).replaceAll(" \\\n ", "")).toBe(
    "afloat submit --gpu-model A100 --cooperative SIGUSR1 --save-timeout 2m -- true",
  );
});

test("helpers get their readiness checks by name", () => {
  const draft = {
    ...EMPTY_DRAFT,
    command: "true",
    nodes: "2",
    helpers: "a = N=1 serve\nb=idle",
    helpers_ready: "a=ping",
  };
  expect(specOf(draft).helpers).toEqual([
    { name: "a", command: "N=1 serve", ready: "ping" },
    { name: "b", command: "idle" },
  ]);
  expect(shellCommand(draft).replaceAll(" \\\n ", "")).toBe(
    "afloat submit --nodes 2 --helper 'a=N=1 serve' --helper b=idle --helper-ready a=ping -- true",
  );
  expect(() => specOf({ ...draft, helpers_ready: "c=ping" })).toThrow("there is no helper c");
  expect(() => specOf({ ...draft, helpers: "serve" })).toThrow("NAME=COMMAND");
});

test("instance types, zones and root read the same in the spec and the command", () => {
  const draft = {
    ...EMPTY_DRAFT,
    image: "tool",
    as_root: true,
    instance_types: " m5.large,c5.* ,",
    zones: "us-east-1a us-east-1b",
  };
  expect(specOf(draft)).toMatchObject({
    as_root: true,
    instance_types: ["m5.large", "c5.*"],
    zones: ["us-east-1a", "us-east-1b"],
  });
  expect(shellCommand(draft).replaceAll(" \\\n ", "")).toBe(
    "afloat submit --image tool --as-root --instance-type m5.large --instance-type 'c5.*' --zone us-east-1a --zone us-east-1b",
  );
});

test("instance types, zones and root ask for nothing once they are cleared", () => {
  const draft = { ...EMPTY_DRAFT, command: "true", as_root: false, instance_types: " , ", zones: "" };
  expect(specOf(draft)).toMatchObject({ as_root: false, instance_types: [], zones: [] });
  expect(shellCommand(draft)).toBe("afloat submit -- true");
});
