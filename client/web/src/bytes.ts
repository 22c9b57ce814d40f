/** Byte strings, and the little-endian numbers that the protocol puts in them. */

import { concatBytes } from "@noble/hashes/utils.js";

export { bytesToHex as toHex, hexToBytes as fromHex } from "@noble/hashes/utils.js";

/** Joins byte strings. Text is taken as UTF-8. */
export function join(...parts: (Uint8Array | string)[]): Uint8Array<ArrayBuffer> {
  const encoder = new TextEncoder();
  const encoded = parts.map((part) => (typeof part === "string" ? encoder.encode(part) : part));
  return concatBytes(...encoded) as Uint8Array<ArrayBuffer>;
}

/** Returns the SHA-256 of the joined parts. */
export async function sha256(...parts: (Uint8Array | string)[]): Promise<Uint8Array<ArrayBuffer>> {
  return new Uint8Array(await crypto.subtle.digest("SHA-256", join(...parts)));
}

/** Returns bytes from the cryptographic generator; at most 65,536. */
export function randomBytes(count: number): Uint8Array {
  return crypto.getRandomValues(new Uint8Array(count));
}

/** Returns a view that reads numbers from these bytes, wherever they lie in their buffer. */
export function viewOf(bytes: Uint8Array): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

/** Returns an unsigned integer as 4 bytes. */
export function u32(value: number): Uint8Array {
  const bytes = new Uint8Array(4);
  viewOf(bytes).setUint32(0, value, true);
  return bytes;
}

/** Returns an integer as 8 bytes. */
export function i64(value: number | bigint): Uint8Array {
  const bytes = new Uint8Array(8);
  viewOf(bytes).setBigInt64(0, BigInt(value), true);
  return bytes;
}

/** Returns a double as 8 bytes. */
export function f64(value: number): Uint8Array {
  const bytes = new Uint8Array(8);
  viewOf(bytes).setFloat64(0, value, true);
  return bytes;
}

/** Reads float16 values. Many browsers in use have no Float16Array. */
export function readHalves(bytes: Uint8Array): Float32Array {
  const view = viewOf(bytes);
  return Float32Array.from({ length: bytes.length / 2 }, (_, index) => {
    const bits = view.getUint16(2 * index, true);
    const sign = bits >> 15 ? -1 : 1;
    const exponent = (bits >> 10) & 31;
    const fraction = (bits & 1023) / 1024;
    if (exponent === 0) return sign * fraction * 2 ** -14;
    if (exponent === 31) return fraction ? Number.NaN : sign * Infinity;
    return sign * (1 + fraction) * 2 ** (exponent - 15);
  });
}

/** Returns a bit of a bitmap that has each byte's lowest bit first. Past its end, that is 0. */
export function bitAt(bitmap: Uint8Array, place: number): number {
  return ((bitmap[place >> 3] ?? 0) >> (place & 7)) & 1;
}
