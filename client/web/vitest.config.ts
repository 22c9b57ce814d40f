import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    projects: [
      { test: { name: "rules", include: ["test/rules/*.test.ts"], testTimeout: 60_000 } },
      {
        test: {
          name: "live",
          include: ["test/live/*.test.ts"],
          globalSetup: "test/support/global-setup.ts",
          fileParallelism: false, // they share one leader, and some change what it publishes
          testTimeout: 240_000,
          hookTimeout: 120_000,
          expect: { poll: { timeout: 60_000, interval: 100 } },
        },
      },
    ],
  },
});
