/** The one message that a device sends. */

import { create, toBinary } from "@bufbuild/protobuf";
import { AEAD_AES_128_GCM, CipherSuite, KDF_HKDF_SHA256, KEM_DHKEM_X25519_HKDF_SHA256 } from "hpke";
import { fromHex, join, randomBytes, sha256 } from "../bytes.js";
import { RefusalError } from "../errors.js";
import { UploadSchema } from "../generated/fednews/shared/uploads/uploads_pb.js";
import { NONCE_BYTES, Prio3SumVec, RANDOM_BYTES } from "../prio3/sum-vec.js";
import { type Identity, sign } from "./signatures.js";
import type { Task } from "./task.js";

/** Returns the shares and proofs of a task. They carry each integer plus the task's reach. */
export function prio3For(task: Task): Prio3SumVec {
  return new Prio3SumVec(task.length, 2 * task.reach, join("fednews v1 ", fromHex(task.id)));
}

/** Splits a device's integers into two shares with their proofs, seals the helper's, and signs. */
export async function makeUpload(
  task: Task,
  integers: number[],
  sealingKey: Uint8Array,
  identity: Identity,
): Promise<Uint8Array> {
  const id = fromHex(task.id);
  const nonce = randomBytes(NONCE_BYTES);
  const vector = integers.map((integer) => integer + task.reach);
  const shards = prio3For(task).shard(vector, nonce, randomBytes(RANDOM_BYTES));
  const { publicShare, leaderShare, helperShare } = shards;
  // A leader that could change the nonce or the public share could test guesses at the vector.
  const info = join("fednews v1 share", id, nonce, publicShare);
  const sealedShare = await seal(helperShare, sealingKey, info);
  const shares = await sha256(publicShare, leaderShare, sealingKey, sealedShare);
  const upload = create(UploadSchema, {
    task: id,
    nonce,
    publicShare,
    leaderShare,
    sealingKey,
    sealedShare,
    identity: identity.publicKey,
    signature: await sign(identity, join("fednews v1 upload", id, nonce, shares)),
  });
  return toBinary(UploadSchema, upload);
}

async function seal(share: Uint8Array, publicKey: Uint8Array, info: Uint8Array) {
  const suite = new CipherSuite(KEM_DHKEM_X25519_HKDF_SHA256, KDF_HKDF_SHA256, AEAD_AES_128_GCM);
  try {
    const key = await suite.DeserializePublicKey(join(publicKey));
    const { encapsulatedSecret, ciphertext } = await suite.Seal(key, share, { info });
    return join(encapsulatedSecret, ciphertext);
  } catch {
    throw new RefusalError("the sealing key is not valid");
  }
}
