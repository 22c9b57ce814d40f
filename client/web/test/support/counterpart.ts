/** A real leader and helper, and Python's SDK, as tests/support/web_counterpart.py runs them. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const ROOT = fileURLToPath(new URL("../../../../", import.meta.url));

export interface Counterpart {
  server: string;
  helper: string;
  control: string;
}

/** Starts them with this many articles, whose vectors have this width. */
export async function startCounterpart(articles: number, width: number) {
  const command = ["tests/support/web_counterpart.py", String(articles), String(width)];
  const python = spawn(`${ROOT}.venv/bin/python`, command, {
    cwd: ROOT,
    env: { ...process.env, OMP_NUM_THREADS: "1" },
    stdio: ["pipe", "pipe", "inherit"],
  });
  const ended = once(python, "exit");
  const [line] = await Promise.race([once(createInterface(python.stdout), "line"), ended]);
  if (typeof line !== "string") throw new Error("the leader and the helper did not start");
  const stop = async () => {
    python.stdin.end();
    await ended;
  };
  return { counterpart: JSON.parse(line) as Counterpart, stop };
}

/** Calls a method of Python's `Counterpart`. */
export async function ask<Result>({ control }: Counterpart, method: string, ...terms: unknown[]) {
  const body = JSON.stringify(terms);
  const response = await fetch(`${control}/${method}`, { method: "POST", body });
  if (!response.ok) throw new Error(await response.json());
  return (await response.json()) as Result;
}
