/** Ed25519 signatures: the device's own on its uploads, and the helper's on its sealing key. */

import { fromHex, i64, join } from "../bytes.js";
import { RefusalError } from "../errors.js";
import type { SealingKey } from "../generated/fednews/shared/uploads/uploads_pb.js";

const KEY_BYTES = 32;

/** The device's key pair, by which the leader counts its uploads. */
export interface Identity {
  publicKey: Uint8Array;
  /** In PKCS #8, since not every storage can hold a CryptoKey. */
  privateKey: Uint8Array;
}

/** Returns a new identity, or throws RefusalError in a browser that has no Ed25519. */
export async function newIdentity(): Promise<Identity> {
  const pair = (await crypto.subtle.generateKey("Ed25519", true, ["sign", "verify"]).catch(() => {
    throw new RefusalError("this browser is too old to take part in training: it lacks Ed25519");
  })) as CryptoKeyPair;
  return {
    publicKey: new Uint8Array(await crypto.subtle.exportKey("raw", pair.publicKey)),
    privateKey: new Uint8Array(await crypto.subtle.exportKey("pkcs8", pair.privateKey)),
  };
}

/** Returns the device's signature of a message. */
export async function sign(identity: Identity, message: Uint8Array): Promise<Uint8Array> {
  const secret = join(identity.privateKey);
  const key = await crypto.subtle.importKey("pkcs8", secret, "Ed25519", false, ["sign"]);
  return new Uint8Array(await crypto.subtle.sign("Ed25519", key, join(message)));
}

/** Throws RefusalError unless the pinned helper vouches for this sealing key now. */
export async function checkSealingKey(key: SealingKey, helper: string, now: number): Promise<void> {
  const signed = join("fednews v1 sealing key", i64(key.expires), key.publicKey, key.helperState);
  const isSigned = await crypto.subtle
    .importKey("raw", join(fromHex(helper)), "Ed25519", false, ["verify"])
    .then((pinned) => crypto.subtle.verify("Ed25519", pinned, join(key.signature), signed))
    .catch(() => false);
  if (!isSigned) {
    throw new RefusalError("the sealing key is not signed by the helper that is pinned");
  }
  // Otherwise bytes could move between the fields that are signed.
  if (key.publicKey.length !== KEY_BYTES) throw new RefusalError("the sealing key is malformed");
  if (key.expires <= now) throw new RefusalError("the helper's sealing key has expired");
}
