/** Time in seconds, as the protocol counts it. */

export const HOUR = 3600;
export const DAY = 86_400;

/** Returns the seconds since 1970, by the device's clock. */
export function now(): number {
  return Date.now() / 1000;
}

/** Resolves after this many seconds, or as soon as the signal is given. */
export function pause(seconds: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const timer = setTimeout(end, 1000 * seconds);
    function end() {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve();
    }
    signal.addEventListener("abort", end);
    if (signal.aborted) end();
  });
}

/** Waits until the work has ended, well or badly, but for no longer than this many seconds. */
export async function waitAtMost(seconds: number, work: Promise<unknown>): Promise<void> {
  const ended = new AbortController();
  const end = () => ended.abort();
  work.then(end, end);
  await pause(seconds, ended.signal);
}
