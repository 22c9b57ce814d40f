/** The test vectors of draft-irtf-cfrg-vdaf-20, from the folder that FEDNEWS_VDAF names. */

import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { fromHex, toHex } from "../../src/bytes.js";
import { Prio3SumVec } from "../../src/prio3/sum-vec.js";
import { Xof } from "../../src/prio3/xof.js";

const folder = process.env.FEDNEWS_VDAF;
const read = (name: string) => JSON.parse(readFileSync(`${folder}/${name}.json`, "utf8"));

describe.skipIf(!folder)("the specification's vectors", () => {
  test("the stream gives the same seed", () => {
    const { seed, dst, binder, derived_seed } = read("XofTurboShake128");
    expect(toHex(new Xof(fromHex(seed), fromHex(dst), fromHex(binder)).bytes())).toBe(derived_seed);
  });

  test("the client's messages are equal", () => {
    const { length, max_measurement, ctx, chunk_length, reports } = read(
      "Prio3SumVecWithMultiproof_0",
    );
    const prio3 = new Prio3SumVec(length, max_measurement, fromHex(ctx), chunk_length);
    expect(reports.length).toBeGreaterThan(0);
    for (const { measurement, nonce, rand, public_share, input_shares } of reports) {
      const shards = prio3.shard(measurement, fromHex(nonce), fromHex(rand));
      expect(toHex(shards.publicShare)).toBe(public_share);
      expect([shards.leaderShare, shards.helperShare].map(toHex)).toEqual(input_shares);
    }
  });
});
