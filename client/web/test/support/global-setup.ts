import type { TestProject } from "vitest/node";
import { type Counterpart, startCounterpart } from "./counterpart.js";

declare module "vitest" {
  interface ProvidedContext {
    counterpart: Counterpart;
  }
}

/** To spare the wait, FEDNEWS_COUNTERPART may hold the line that a running one has printed. */
export default async function setup(project: TestProject) {
  const running = process.env.FEDNEWS_COUNTERPART;
  if (running) return project.provide("counterpart", JSON.parse(running));
  const { counterpart, stop } = await startCounterpart(600, 64);
  project.provide("counterpart", counterpart);
  return stop;
}
