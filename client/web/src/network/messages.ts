/** Reading what the server sent, without trusting it. */

import { type DescMessage, fromBinary, type MessageShape } from "@bufbuild/protobuf";
import { RefusalError } from "../errors.js";

export const MAX_FILE_BYTES = 16_000_000;

/** Reads a protobuf message of this kind, or throws RefusalError. */
export function parse<Kind extends DescMessage>(kind: Kind, data: Uint8Array): MessageShape<Kind> {
  try {
    return fromBinary(kind, data);
  } catch {
    throw new RefusalError(`the server's ${kind.name} message is malformed`);
  }
}

/** Returns a stream's bytes, or throws RefusalError as soon as they are more than a file may have. */
export async function readWhole(stream: ReadableStream<Uint8Array>): Promise<Uint8Array> {
  const reader = stream.getReader();
  const parts: Uint8Array[] = [];
  let size = 0;
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    parts.push(part.value);
    size += part.value.length;
    if (size > MAX_FILE_BYTES) {
      await reader.cancel();
      throw new RefusalError(`the server sent a file of over ${MAX_FILE_BYTES} bytes`);
    }
  }
  const whole = new Uint8Array(size);
  let offset = 0;
  for (const part of parts) {
    whole.set(part, offset);
    offset += part.length;
  }
  return whole;
}

/** Decompresses a zlib stream, up to the largest size that a file may have. */
export async function inflate(data: Uint8Array): Promise<Uint8Array> {
  const packed = new Response(new Uint8Array(data)).body as ReadableStream<BufferSource>;
  try {
    return await readWhole(packed.pipeThrough(new DecompressionStream("deflate")));
  } catch {
    throw new RefusalError("a catalogue file cannot be unpacked, or is too large");
  }
}
